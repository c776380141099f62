from gpuaas.server.billing.routes import budgets, money, reports

ROUTES = [money.api, reports.api, budgets.api, money.admin, reports.admin, budgets.admin]
