import { Button, Checkbox } from "@mantine/core";
import { api } from "../../api/client";
import type { Schemas } from "../../api/types";
import { commandLine } from "../../format/text";
import { useProgram, useWho } from "../../frame/who";
import { action, ActionButton } from "../../parts/actions";
import { WholeField } from "../../parts/fields";
import { Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { Copyable } from "../../parts/values";
import type { Of } from "./shared";

export function Ssh({ of }: Of) {
  const program = useProgram();
  const line = (...words: string[]) => commandLine([...program, ...words]);
  return (
    <Section title="SSH" about="With the gpuaas command, once you have signed in.">
      <Copyable label="Connect" text={line("ssh", of.name)} />
      <p className="quiet">For plain ssh, scp, rsync and VS Code, set it up once:</p>
      <Copyable label="Set up ssh" text={line("ssh-config")} />
      <Copyable label="Connect with ssh" text={commandLine(["ssh", `${of.name}.gpuaas`])} />
    </Section>
  );
}

export function Ports({ of }: Of) {
  const { id } = of;
  const shares = useWho().controls(of);
  const open = action({
    label: "Open a port",
    title: "Open a port",
    text: "Reach a web server that listens inside the allocation, such as Jupyter or TensorBoard.",
    fields: (
      <>
        <WholeField name="port" label="Port" max={65535} defaultValue={8888} data-autofocus />
        <Checkbox
          disabled={!shares}
          name="public"
          label="Make it public"
          description="Anyone who has its address can use it, without signing in."
        />
      </>
    ),
    run: async (form) => {
      const port = { id, port: form.number("port") };
      if (form.checked("public")) return api.put("allocations/{id}/ports/{port}", port, { public: true });
      return api.post("allocations/{id}/ports/{port}/link", port, {});
    },
    show: (opened: Schemas["Port"] | Schemas["PortLink"]) => (
      <>
        {"public" in opened ? (
          <Copyable label="Its address" text={opened.url} />
        ) : (
          <p>This link signs you in to the port. It works once.</p>
        )}
        <Button component="a" href={opened.url} target="_blank" rel="noreferrer" variant="default">
          Open in a new tab
        </Button>
      </>
    ),
  });
  const close = (port: number) =>
    action({
      label: "Make private",
      run: () => api.put("allocations/{id}/ports/{port}", { id, port }, { public: false }),
      done: `Port ${port} is private again.`,
    });
  return (
    <Section
      title="Ports"
      about="They are private unless you make them public."
      actions={<ActionButton does={open} />}
    >
      <List
        path="allocations/{id}/ports"
        params={{ id }}
        columns={{
          Port: ({ port }) => port,
          "Public address": ({ url }) => (
            <a href={url} target="_blank" rel="noreferrer">
              {url}
            </a>
          ),
        }}
        actions={({ port }) => [`port ${port}`, shares && close(port)]}
        empty={["No port is public"]}
      />
    </Section>
  );
}
