/** One folder of project storage or of a volume: where it is, and a place to drop files. */
import "./files.css";
import { Button, FileButton } from "@mantine/core";
import { File as FileIcon, Folder as FolderIcon, Upload } from "lucide-react";
import { type DragEvent, type ReactNode, useRef, useState } from "react";
import { Link } from "react-router";
import { startUploads } from "../../api/uploads";
import { action, start, toast } from "../../parts/actions";
import { useFilter } from "../../parts/filters";
import { droppedFiles, type Picked, withinLimit } from "./dropped";

export const inside = (folder: string, name: string) => (folder ? `${folder}/${name}` : name);
export const nameOf = (path: string) => path.split("/").at(-1)!;
export const usePath = () => useFilter("path")[0].split("/").filter(Boolean).join("/");
const linkTo = (path: string) => ({ search: path && String(new URLSearchParams({ path })) });

export function Entry({ path, folder }: { path: string; folder: boolean }) {
  return (
    <span className="entry">
      {folder ? <FolderIcon size={17} /> : <FileIcon size={17} />}
      {folder ? <Link to={linkTo(path)}>{nameOf(path)}</Link> : nameOf(path)}
    </span>
  );
}

interface Props {
  top: string;
  /** Missing for someone who may not upload. */
  upload?: { urlOf: (path: string) => string; paths: () => Promise<string[]> };
  actions?: ReactNode;
  children: ReactNode;
}

export function Folder({ top, upload, actions, children }: Props) {
  const folder = usePath();
  const parts = folder ? folder.split("/") : [];
  const [over, setOver] = useState(false);
  const resetPicker = useRef<() => void>(null);
  const take = async (pick: () => Picked[] | Promise<Picked[]>) => {
    try {
      const picked = await pick();
      if (!picked.length) throw new Error("There are no files in what you dropped.");
      const send = () =>
        startUploads(
          picked.map(({ path, file }) => ({ name: path, file, url: upload!.urlOf(inside(folder, path)) })),
        );
      const present = new Set((await upload!.paths()).map(nameOf));
      const taken = [...new Set(picked.map(({ path }) => path.split("/")[0]!))].filter((name) =>
        present.has(name),
      );
      if (!taken.length) return send();
      const text = `Already here: ${taken.slice(0, 5).join(", ")}${taken.length > 5 ? " and more" : ""}. Files of the same name are replaced.`;
      await start(
        action({
          label: "Replace",
          danger: true,
          title: "Replace what is here?",
          text,
          run: () => Promise.resolve(send()),
        }),
      );
    } catch (error) {
      toast.set({ error });
    }
  };
  const choose = (files: File[]) => {
    if (files.length) void take(() => withinLimit(files).map((file) => ({ path: file.name, file })));
    resetPicker.current?.();
  };
  const drag = (event: DragEvent) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    setOver(event.type === "dragover" && !!upload);
    if (event.type !== "drop" || !upload) return;
    const entries = [...event.dataTransfer.items].flatMap((item) => item.webkitGetAsEntry() ?? []);
    void take(() => droppedFiles(entries));
  };
  return (
    <section
      className="panel folder"
      aria-label="Folder"
      data-over={over}
      onDragOver={drag}
      onDragLeave={drag}
      onDrop={drag}
    >
      <div className="heading">
        <nav aria-label="Folders" className="crumbs">
          {[top, ...parts].map((name, depth) => (
            <Link
              key={depth}
              to={linkTo(parts.slice(0, depth).join("/"))}
              aria-current={depth === parts.length ? "location" : undefined}
            >
              {name}
            </Link>
          ))}
        </nav>
        <div className="row">
          {actions}
          {upload && (
            <FileButton
              multiple
              onChange={choose}
              resetRef={resetPicker}
              inputProps={{ "aria-label": "Files to upload" }}
            >
              {(props) => (
                <Button leftSection={<Upload size={16} />} {...props}>
                  Upload
                </Button>
              )}
            </FileButton>
          )}
        </div>
      </div>
      {children}
      {upload && <div className="drop quiet">Drop files or folders here to upload them</div>}
    </section>
  );
}
