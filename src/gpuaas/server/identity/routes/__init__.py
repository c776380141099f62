from gpuaas.server.identity.routes import accounts, browser, service_accounts, sign_in, ssh_keys, tenancy

ROUTES = [sign_in.public, sign_in.api, accounts.api, tenancy.api, service_accounts.api, ssh_keys.api]
ROUTES += [browser.public, browser.api, sign_in.admin, accounts.admin, tenancy.admin]
