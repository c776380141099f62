/** Finds out who is here and in which project, or else asks them to sign in. */
import { useEffect, useLayoutEffect } from "react";
import { Outlet } from "react-router";
import { askAgainForWhatWasRefused, useAll, useGet } from "../api/queries";
import { projectId, proof } from "../api/session";
import { useStore } from "../api/store";
import type { Schemas } from "../api/types";
import { dropUploads } from "../api/uploads";
import { Door, SignIn } from "../pages/SignIn";
import { asking, toast } from "../parts/actions";
import { useFilter } from "../parts/filters";
import { Loading, Problem } from "../parts/states";
import { WhoContext } from "./who";

function InProject({ user, projects }: { user: Schemas["User"]; projects: Schemas["Project"][] }) {
  const current = useStore(projectId);
  const [linked, setLinked] = useFilter("in");
  const last = `gpuaas.project.${user.id}`;
  const wanted = [
    linked,
    current,
    sessionStorage.getItem(last),
    localStorage.getItem(last),
    user.default_project_id,
  ];
  const project = wanted.map((id) => projects.find((each) => each.id === id)).find(Boolean) ?? projects[0];
  const id = project?.id ?? "";
  useLayoutEffect(() => {
    projectId.set(id);
    [sessionStorage, localStorage].forEach((storage) => storage.setItem(last, id));
  }, [id, last]);
  const lost = [linked, current].find((wish) => wish && !projects.some((each) => each.id === wish));
  useLayoutEffect(() => {
    // The address keeps a project that is out of reach, so that its page does not turn into another project's.
    if (lost && !linked) setLinked(lost);
  });
  useEffect(() => {
    if (linked && linked === id) setLinked("");
  });
  useEffect(askAgainForWhatWasRefused, [user.role, project?.role]);
  return (
    <WhoContext value={{ user, projects, project, shutOut: !!lost }}>
      {current === id && <Outlet />}
    </WhoContext>
  );
}

function Known() {
  const user = useGet("users/me", {}, { global: true });
  const projects = useAll("projects", {}, { global: true });
  if (user.data && projects.data) return <InProject user={user.data} projects={projects.data} />;
  const failed = user.error ? user : projects;
  return (
    <Door title="gpuaas">
      {failed.error ? <Problem error={failed.error} retry={failed.refetch} /> : <Loading />}
    </Door>
  );
}

export function SignedIn() {
  const half = useStore(proof);
  // Nothing of one person's is left for the next.
  useEffect(
    () => () => {
      dropUploads(() => true);
      asking.set(null);
      toast.set(null);
    },
    [half],
  );
  return half ? <Known key={half} /> : <SignIn />;
}
