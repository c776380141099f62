export interface Picked {
  /** Below the folder that it goes into. */
  path: string;
  file: File;
}

const MOST_FILES = 1000;

export function withinLimit<T>(files: T[]): T[] {
  if (files.length > MOST_FILES)
    throw new Error(
      `That is more than ${MOST_FILES} files. Pack them into an archive, or use the gpuaas command.`,
    );
  return files;
}

/** Folders are walked. The entries must be taken from the event before it returns. */
export async function droppedFiles(entries: FileSystemEntry[]): Promise<Picked[]> {
  const found: Picked[] = [];
  const visit = async (entry: FileSystemEntry): Promise<void> => {
    if (entry.isFile) {
      const file = await new Promise<File>((done, fail) => (entry as FileSystemFileEntry).file(done, fail));
      found.push({ path: entry.fullPath.slice(1), file });
      return void withinLimit(found);
    }
    const reader = (entry as FileSystemDirectoryEntry).createReader();
    const more = () => new Promise<FileSystemEntry[]>((done, fail) => reader.readEntries(done, fail));
    for (let batch = await more(); batch.length; batch = await more())
      for (const each of batch) await visit(each);
  };
  for (const entry of entries) await visit(entry);
  return found;
}
