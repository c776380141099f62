"""`gpuaas up`: the whole cloud on one machine."""
