/** A launch, as the form has it and as the command line would. */
import type { Schemas } from "../../api/types";
import { commandLine } from "../../format/text";
import type { Form } from "../../parts/form";

export type Request = Schemas["AllocationRequest"];

export const cpuOnly = (sku: Schemas["Sku"]) => sku.gpu_counts.every((gpus) => gpus === 0);
export const unitOf = (sku: Schemas["Sku"]) =>
  ({ mig: "instance", shared: "share" })[sku.slot_kind ?? ""] ?? "GPU";

export function readRequest(form: Form, env = form.pairs("Environment")): Request {
  const command = form.text("command");
  const image = form.optional("image");
  const [source, name] = form.text("source").split(" ");
  const entrypoint = !!image && form.checked("entrypoint");
  return {
    name: form.optional("name"),
    gpus: form.number("gpus"),
    duration: form.number("duration") || undefined,
    idle_timeout: form.number("idle_timeout") || undefined,
    image,
    vm_image: source === "image" ? name : undefined,
    snapshot: source === "snapshot" ? name : undefined,
    entrypoint,
    command: command && !entrypoint ? ["sh", "-c", command] : undefined,
    env: Object.keys(env).length ? env : undefined,
    preemptible: form.checked("preemptible"),
    secrets: form.chosen("secrets"),
    volumes: form.chosen("volumes").map((volume) => ({ volume, path: form.text(`path:${volume}`) })),
  };
}

function time(seconds: number): string {
  return seconds % 3600 ? `${seconds}s` : `${seconds / 3600}h`;
}

export function equalCommand(request: Request, program: string[]): string {
  const option = (flag: string, value?: string | number | null) =>
    value == null ? [] : [flag, String(value)];
  return commandLine([
    ...[...program, "allocations", "create"],
    ...option("--sku", request.sku),
    ...option("--gpus", request.gpus),
    ...option("--image", request.image),
    ...option("--vm-image", request.vm_image),
    ...option("--snapshot", request.snapshot),
    ...(request.entrypoint ? ["--entrypoint"] : []),
    ...option("--name", request.name),
    ...option("--for", request.duration && time(request.duration)),
    ...option("--idle-timeout", request.idle_timeout && time(request.idle_timeout)),
    ...option("--reservation", request.reservation_id),
    ...Object.entries(request.env ?? {}).flatMap(([name, value]) => ["-e", `${name}=${String(value)}`]),
    ...(request.volumes ?? []).flatMap(({ volume, path }) => ["-v", `${volume}:${path}`]),
    ...(request.secrets ?? []).flatMap((name) => ["--secret", name]),
    ...(request.preemptible ? ["--preemptible"] : []),
    ...(request.queue ? ["--queue"] : []),
    ...(request.command ? ["--", ...request.command] : []),
  ]);
}
