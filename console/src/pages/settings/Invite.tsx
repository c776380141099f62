import { useMutation } from "@tanstack/react-query";
import { useNavigate } from "react-router";
import { api } from "../../api/client";
import { refresh } from "../../api/queries";
import { useWho } from "../../frame/who";
import { toast } from "../../parts/actions";
import { Submit, submitted } from "../../parts/Dialogs";
import { Page, Section } from "../../parts/layout";
import { Notice, Problem } from "../../parts/states";
import { tokenInLink } from "../SignIn";

export default function Invite() {
  const navigate = useNavigate();
  const { user } = useWho();
  const token = tokenInLink();
  const accept = useMutation({
    mutationFn: () => api.post("auth/invitations/accept", {}, { token }),
    onSuccess: async ({ project_id, role }) => {
      await refresh();
      toast.set({ text: `You have joined with the role ${role}.` });
      await navigate(project_id ? `/marketplace?in=${project_id}` : "/account/projects", { replace: true });
    },
  });
  return (
    <Page title="You are invited">
      <Section>
        {token ? (
          <p>This link lets you join a team as {user.username}. It works once.</p>
        ) : (
          <Notice tone="bad">This link is cut short. Copy the whole of it.</Notice>
        )}
        <Problem error={accept.error} />
        <form onSubmit={submitted(() => accept.mutate())}>
          <Submit of={accept} disabled={!token}>
            Accept the invitation
          </Submit>
        </form>
      </Section>
    </Page>
  );
}
