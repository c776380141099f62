"""How a person's shell starts, in a terminal or over SSH."""

SHELL = """\
cd
command -v bash >/dev/null || exec sh -l
SHELL=$(command -v bash); export SHELL
exec bash --rcfile /dev/fd/9 -i 9<<'END'
exec 9<&-
gpuaas_path=$PATH
[ ! -r /etc/profile ] || . /etc/profile
IFS=: read -ra gpuaas_folders <<<"$PATH"
for gpuaas_item in "${gpuaas_folders[@]}"; do
    [[ :$gpuaas_path: == *:"$gpuaas_item":* ]] || gpuaas_path+=:$gpuaas_item
done
PATH=$gpuaas_path
for gpuaas_item in ~/.bash_profile ~/.bash_login ~/.profile ~/.bashrc; do
    if [ -r "$gpuaas_item" ]; then . "$gpuaas_item"; break; fi
done
unset gpuaas_path gpuaas_folders gpuaas_item
END
"""
"""It reads what a login shell does. A real one would lose the workload's PATH to Debian's /etc/profile."""
