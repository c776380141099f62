import { NativeSelect, TextInput } from "@mantine/core";
import { useState } from "react";
import { api } from "../../api/client";
import { useAll, useGet } from "../../api/queries";
import type { Schemas } from "../../api/types";
import { useWho } from "../../frame/who";
import { action, type Offered } from "../../parts/actions";
import { TextFilter, useFilter } from "../../parts/filters";
import type { Form } from "../../parts/form";
import { Page, Section } from "../../parts/layout";
import { Loaded } from "../../parts/states";
import { Table } from "../../parts/tables";
import { Noted, Tag } from "../../parts/values";

type Policy = Schemas["Policy"];

const written = (value: unknown) =>
  typeof value === "string" ? value : value === null ? "none" : JSON.stringify(value);

/** As the CLI reads it: JSON, or else text. Decimals and words are text, as their defaults are. */
function valueIn(form: Form, { default: usual }: Policy): unknown {
  const text = form.text("value");
  if (text.toLowerCase() === "none") return null;
  try {
    return typeof usual === "string" ? text : JSON.parse(text);
  } catch {
    return text;
  }
}

function Scope() {
  const [id, setId] = useState("");
  const orgs = useAll("admin/orgs", {}).data ?? [];
  const projects = useAll("admin/orgs/{id}/projects", { id }, { enabled: !!id }).data ?? [];
  const options = (all: string, each: { id: string; name: string }[]) => [
    { value: "", label: all },
    ...each.map(({ id, name }) => ({ value: id, label: name })),
  ];
  return (
    <div className="pair">
      <NativeSelect
        name="org"
        label="For"
        data={options("Everyone", orgs)}
        value={id}
        onChange={({ target }) => setId(target.value)}
      />
      {id && <NativeSelect key={id} name="project" label="Project" data={options("All of them", projects)} />}
    </div>
  );
}

const scopeIn = (form: Form) =>
  form.text("project") ? { project_id: form.text("project") } : { org_id: form.optional("org") };

function actions(of: Policy): [string, ...Offered[]] {
  const { key } = of;
  const field =
    typeof of.default === "boolean" ? (
      <NativeSelect
        name="value"
        label="Value"
        data={["true", "false"]}
        defaultValue={written(of.value)}
        data-autofocus
      />
    ) : (
      <TextInput
        name="value"
        label="Value"
        required
        defaultValue={written(of.value)}
        description={`Allowed: ${of.allowed}`}
        autoComplete="off"
        data-autofocus
      />
    );
  return [
    key,
    action({
      label: "Set",
      title: key,
      text: of.description,
      fields: (
        <>
          {field}
          <Scope />
        </>
      ),
      run: (form) => api.put("admin/policies/{key}", { key }, { value: valueIn(form, of), ...scopeIn(form) }),
      done: "Saved.",
    }),
    (of.overrides.length > 0 || written(of.value) !== written(of.default)) &&
      action({
        label: "Unset",
        title: `Unset ${key}?`,
        text: `The next wider value then holds. The default is ${written(of.default)}.`,
        fields: <Scope />,
        run: (form) => api.delete("admin/policies/{key}", { key, ...scopeIn(form) }),
        done: "Unset.",
      }),
  ];
}

function Override({ org_id, project_id, by_tenant, value }: Schemas["PolicyOverride"]) {
  const id = org_id ?? "";
  const org = useGet("admin/orgs/{id}", { id }, { enabled: !!id, every: 600 }).data;
  const project = useAll(
    "admin/orgs/{id}/projects",
    { id },
    { enabled: !!(id && project_id), every: 600 },
  ).data?.find((each) => each.id === project_id);
  return (
    <div>
      <code>{written(value)}</code> for{" "}
      {[org?.name ?? org_id, project?.name ?? project_id].filter(Boolean).join(" / ")}
      {by_tenant && ", their own choice"}
    </div>
  );
}

export default function Policies() {
  const { operator } = useWho();
  const search = useFilter("search")[0].toLowerCase();
  return (
    <Page
      title="Policies"
      about="Limits and rules. A change holds at once."
      actions={<TextFilter label="Search policies" />}
    >
      <Section>
        <Loaded query={useAll("admin/policies", {})}>
          {(all) => (
            <Table
              rows={all.filter(({ key, description }) =>
                `${key} ${description}`.toLowerCase().includes(search),
              )}
              columns={{
                Policy: ({ key, description, enforced }) => (
                  <Noted note={description}>
                    <strong>{key}</strong> {!enforced && <Tag>Not enforced yet</Tag>}
                  </Noted>
                ),
                Value: (of) => (
                  <Noted note={written(of.value) !== written(of.default) && `Default ${written(of.default)}`}>
                    <code>{written(of.value)}</code>
                  </Noted>
                ),
                Exceptions: ({ overrides }) =>
                  overrides
                    .filter((each) => each.org_id ?? each.project_id)
                    .map((each, place) => <Override key={place} {...each} />),
              }}
              actions={operator ? actions : undefined}
              empty={["No policy matches"]}
            />
          )}
        </Loaded>
      </Section>
    </Page>
  );
}
