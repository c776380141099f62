"""What a newer OpenAPI or AsyncAPI file would break for a client that was written against an older one."""

_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")


def breaks(old, new):
    return list(_Comparison(old, new).asyncapi() if "asyncapi" in old else _Comparison(old, new).openapi())


def _followed(document, node):
    while "$ref" in node:
        reference, node = node["$ref"], document
        for step in reference.split("/")[1:]:
            node = node[step]
    return node


class _Comparison:
    def __init__(self, old, new):
        self._old, self._new = old, new

    def openapi(self):
        for path, operations in self._old["paths"].items():
            for method, old in operations.items():
                where = f"{method.upper()} {path}"
                if new := self._new["paths"].get(path, {}).get(method):
                    yield from self._operation(where, old, new)
                else:
                    yield f"{where} is gone"

    def asyncapi(self):
        for name, old in self._old["channels"].items():
            new = self._new["channels"].get(name)
            if not new or new.get("address") != old.get("address"):
                yield f"channel {name} is gone or has moved"
                continue
            for kind, message in old["messages"].items():
                if kind not in new["messages"]:
                    yield f"{name} no longer carries {kind}"
                    continue
                before, after = _followed(self._old, message), _followed(self._new, new["messages"][kind])
                yield from self._schema(f"{name} {kind}", before["payload"], after["payload"], sent=False)

    def _operation(self, where, old, new):
        for name in ("operationId", "x-access"):
            if old.get(name) != new.get(name):
                yield f"{where}: {name} changed"
        yield from self._schema(f"{where} parameters", _parameters(old), _parameters(new), sent=True)
        if new.get("requestBody", {}).get("required") and not old.get("requestBody", {}).get("required"):
            yield f"{where} now needs a body"
        yield from self._content(
            f"{where} body", old.get("requestBody", {}), new.get("requestBody", {}), sent=True
        )
        for status, reply in old["responses"].items():
            if status in new["responses"]:
                yield from self._content(f"{where} {status}", reply, new["responses"][status], sent=False)
            else:
                yield f"{where} no longer answers {status}"

    def _content(self, where, old, new, sent):
        for media_type, before in old.get("content", {}).items():
            if after := new.get("content", {}).get(media_type):
                yield from self._schema(where, before.get("schema", {}), after.get("schema", {}), sent)
            else:
                yield f"{where} is no longer {media_type}"

    def _schema(self, where, old, new, sent):
        """What a client sends may widen, and what it receives may narrow."""
        olds, news = _choices(self._old, old), _choices(self._new, new)
        for one in olds if sent else news:
            pairs = [(one, other) if sent else (other, one) for other in (news if sent else olds)]
            yield from min((list(self._choice(where, *pair, sent)) for pair in pairs), key=len)

    def _choice(self, where, old, new, sent):
        narrow, wide = (old, new) if sent else (new, old)
        if "type" in wide and narrow.get("type") != wide["type"]:
            yield from (f"{where} was {old.get('type')}", f"{where} is {new.get('type')}")
            return
        for name in ("format", "const", *(["pattern"] if sent else [])):
            if name in wide and narrow.get(name) != wide[name]:
                yield f"{where}: {name} changed"
        if sent:
            yield from _tightened(where, old, new)
        for name in set(wide.get("required", ())) - set(narrow.get("required", ())):
            yield f"{where}.{name} is {'now' if sent else 'no longer'} required"
        for name, before in old.get("properties", {}).items():
            if name in new.get("properties", {}):
                yield from self._schema(f"{where}.{name}", before, new["properties"][name], sent)
            else:
                yield f"{where}.{name} is gone"
        for name in ("items", "additionalProperties"):
            if isinstance(old.get(name), dict) and isinstance(new.get(name), dict):
                yield from self._schema(f"{where}[]", old[name], new[name], sent)


def _choices(document, schema):
    schema = _followed(document, schema)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return [inner for choice in choices for inner in _choices(document, choice)]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": kind} for kind in schema["type"]]
    return [schema]


def _parameters(operation):
    named = {f"{each['in']} {each['name'].lower()}": each for each in operation.get("parameters", ())}
    return {
        "properties": {name: each["schema"] for name, each in named.items()},
        "required": [name for name, each in named.items() if each.get("required")],
    }


def _tightened(where, old, new):
    if "enum" in new and not ("enum" in old and set(old["enum"]) <= set(new["enum"])):
        yield f"{where} takes fewer values"
    if "default" in old and old["default"] != new.get("default"):
        yield f"{where} has another default"
    for name in (*_LOWER_BOUNDS, *_UPPER_BOUNDS):
        if name in new and (
            name not in old or (new[name] - old[name]) * (1 if name in _LOWER_BOUNDS else -1) > 0
        ):
            yield f"{where}: {name} is tighter"
