import { Button, CloseButton } from "@mantine/core";
import { useStore } from "../api/store";
import { dropUploads, isUnfinished, retryUpload, type Upload, uploads } from "../api/uploads";
import { bytes, count } from "../format/amounts";
import { Problem } from "../parts/states";
import { Meter } from "../parts/values";

const SHOWN = 3;

function Line({ upload: { id, name, file, sentBytes, state, error } }: { upload: Upload }) {
  return (
    <div>
      <div className="row apart small">
        <span style={{ overflowWrap: "anywhere" }}>{name}</span>
        {state === "failed" ? (
          <Button size="compact-xs" variant="default" onClick={() => retryUpload(id)}>
            Try again
          </Button>
        ) : (
          `${bytes(sentBytes)} of ${bytes(file.size)}`
        )}
      </div>
      {state === "failed" ? (
        <Problem error={error} />
      ) : (
        <Meter label={name} part={sentBytes} whole={file.size} />
      )}
    </div>
  );
}

export function Uploads() {
  const all = useStore(uploads);
  if (!all.length) return null;
  const those = (wanted: Upload["state"]) => all.filter(({ state }) => state === wanted);
  const busy = all.some(isUnfinished);
  const failed = those("failed");
  const clear = () => dropUploads(() => true);
  return (
    <section className="panel" aria-label="Uploads">
      <div className="row apart">
        <strong role="status">
          Uploaded {those("done").length} of {count(all.length, "file")}
          {failed.length > 0 && `, ${failed.length} failed`}
        </strong>
        {busy ? (
          <Button size="compact-sm" variant="default" onClick={() => dropUploads(isUnfinished)}>
            Cancel the rest
          </Button>
        ) : (
          <CloseButton aria-label="Dismiss uploads" onClick={clear} />
        )}
      </div>
      {[...those("sending"), ...failed].slice(0, SHOWN).map((upload) => (
        <Line key={upload.id} upload={upload} />
      ))}
    </section>
  );
}
