import { createContext, use } from "react";
import { useAll } from "../api/queries";
import type { Schemas } from "../api/types";

export const ROLES = ["viewer", "member", "admin", "owner"] as const;
export type Role = (typeof ROLES)[number];

export interface Who {
  user: Schemas["User"];
  projects: Schemas["Project"][];
  /** Missing for someone who has been taken out of every project. */
  project: Schemas["Project"] | undefined;
  /** The address is for another project, which they are not in. */
  shutOut: boolean;
}

export const WhoContext = createContext<Who | null>(null);

export function atLeast(role: string | null | undefined, needed: Role): boolean {
  return ROLES.indexOf(role as Role) >= ROLES.indexOf(needed);
}

/** Roles only decide what is offered. The server decides what is allowed. */
export function useWho() {
  const who = use(WhoContext)!;
  const is = (role: Role) => atLeast(who.project?.role, role);
  return {
    ...who,
    is,
    controls: (thing: { created_by: string }) =>
      is("admin") || (is("member") && thing.created_by === who.user.id),
    staff: who.user.role !== "user",
    operator: who.user.role === "admin",
  };
}

/** For pages that are shown only in a project. */
export function useProject(): Schemas["Project"] {
  return useWho().project!;
}

/** How a command line for this project starts. Someone with several projects may have another one chosen there. */
export function useProgram(): string[] {
  const { projects, project } = useWho();
  return projects.length > 1 ? [`GPUAAS_PROJECT=${project!.id}`, "gpuaas"] : ["gpuaas"];
}

/** Money is the org's, and a role in one of its projects says nothing of it. */
export function useManagesOrg(): boolean {
  const org = useWho().project?.org_id;
  return atLeast(useAll("orgs", {}, { global: true }).data?.find(({ id }) => id === org)?.role, "admin");
}
