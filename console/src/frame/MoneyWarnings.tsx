import { Button } from "@mantine/core";
import { Link } from "react-router";
import { useAll, useGet } from "../api/queries";
import { Notice } from "../parts/states";
import { Said } from "../parts/values";
import { useManagesOrg, useWho } from "./who";

function Warning({ type, message }: { type: string; message: string }) {
  const funds = useManagesOrg() ? "Add funds" : "See billing";
  const budget = type.startsWith("budget");
  const link = (
    <Button component={Link} to={budget ? "/billing/budgets" : "/billing"} size="xs" variant="default">
      {budget ? "See budgets" : funds}
    </Button>
  );
  return (
    <Notice tone={["low_balance", "budget_warning"].includes(type) ? "warn" : "bad"} action={link}>
      <Said>{message}</Said>
    </Notice>
  );
}

export function MoneyWarnings() {
  const warnings = useGet("billing/warnings", {}).data?.items;
  // The server warns those who have spent. A newcomer needs telling too, unless all is free here.
  const available = useGet("billing/balance", {}).data?.available;
  const newcomer = useWho().is("member") && Number(available) <= 0 && warnings?.length === 0;
  const skus = useAll("skus", {}, { enabled: newcomer }).data;
  if (newcomer && skus?.some(({ hourly_price }) => Number(hourly_price) > 0))
    return <Warning type="low_balance" message="There is no money to spend, so paid work cannot start." />;
  return warnings?.map((each) => <Warning key={each.type + each.subject} {...each} />);
}
