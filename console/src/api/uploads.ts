/** Uploads go on while one visits other pages. XMLHttpRequest is the one way to learn their progress. */
import { api, signedIn } from "./client";
import { ApiError } from "./errors";
import { refresh } from "./queries";
import { credentials, projectId } from "./session";
import { store } from "./store";
import type { Schemas } from "./types";

export interface Upload {
  id: number;
  name: string;
  url: string;
  file: File;
  project: string;
  sentBytes: number;
  state: "waiting" | "sending" | "done" | "failed";
  error?: unknown;
}

const AT_ONCE = 2;
const requests = new Map<number, XMLHttpRequest>();
let lastId = 0;

export const uploads = store<Upload[]>([]);

export function isUnfinished({ state }: Upload): boolean {
  return state === "waiting" || state === "sending";
}

function update(id: number, change: Partial<Upload>): void {
  uploads.set(uploads.get().map((each) => (each.id === id ? { ...each, ...change } : each)));
}

function put({ id, url, file, project }: Upload): Promise<void> {
  return new Promise((resolve, reject) => {
    if (!uploads.get().some((each) => each.id === id)) return resolve();
    const request = new XMLHttpRequest();
    requests.set(id, request);
    request.open("PUT", url);
    request.responseType = "json";
    const headers = { ...credentials(project), "content-type": "application/octet-stream" };
    Object.entries(headers).forEach(([name, value]) => request.setRequestHeader(name, value));
    request.upload.onprogress = ({ loaded }) => update(id, { sentBytes: loaded });
    request.onloadend = () => {
      requests.delete(id);
      if (request.status >= 200 && request.status < 300) resolve();
      else reject(new ApiError(request.status, request.response as Schemas["ErrorBody"] | null));
    };
    request.send(file);
  });
}

async function carry(upload: Upload): Promise<void> {
  update(upload.id, { state: "sending", sentBytes: 0 });
  try {
    // A refusal in the middle of a large body can look like a lost connection, so the cookie is renewed first.
    if (upload.file.size > 2 ** 20) await api.get("users/me", {}, "");
    await signedIn(() => put(upload));
    update(upload.id, { state: "done", sentBytes: upload.file.size });
  } catch (error) {
    const until = error instanceof ApiError ? error.retryAt : null;
    if (until) await new Promise((done) => setTimeout(done, until - Date.now()));
    update(upload.id, until ? { state: "waiting" } : { state: "failed", error });
  }
  advance();
  if (!uploads.get().some(isUnfinished)) void refresh();
}

function advance(): void {
  const free = AT_ONCE - uploads.get().filter(({ state }) => state === "sending").length;
  const waiting = uploads.get().filter(({ state }) => state === "waiting");
  waiting.slice(0, free).forEach((upload) => void carry(upload));
}

export function startUploads(files: Pick<Upload, "name" | "url" | "file">[]): void {
  const common = { project: projectId.get(), sentBytes: 0, state: "waiting" } as const;
  const kept = uploads.get().filter(({ state }) => state !== "done");
  uploads.set([...kept, ...files.map((each) => ({ ...each, ...common, id: ++lastId }))]);
  advance();
}

export function retryUpload(id: number): void {
  update(id, { state: "waiting", error: undefined });
  advance();
}

/** Cancels those that are under way. */
export function dropUploads(chosen: (upload: Upload) => boolean): void {
  const dropped = uploads.get().filter(chosen);
  uploads.set(uploads.get().filter((each) => !chosen(each)));
  dropped.forEach(({ id }) => requests.get(id)?.abort());
}

addEventListener("beforeunload", (event) => {
  if (uploads.get().some(isUnfinished)) event.preventDefault();
});
