"""Who is acting, and in which project."""
