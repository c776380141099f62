import {
  ActionIcon,
  Button,
  Menu,
  NativeSelect,
  useComputedColorScheme,
  useMantineColorScheme,
} from "@mantine/core";
import { Bell, LogOut, Menu as Burger, Moon, Sun, UserRound, Wallet, X } from "lucide-react";
import { Link, useLocation, useNavigate } from "react-router";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import { keepProof } from "../api/session";
import { funds } from "../format/amounts";
import { action, start } from "../parts/actions";
import logo from "./logo.svg";
import { useWho } from "./who";

export function Brand() {
  return (
    <Link to="/" className="brand">
      <img src={logo} alt="" width={28} height={28} />
      gpuaas
    </Link>
  );
}

function Switcher() {
  const { projects, project } = useWho();
  const navigate = useNavigate();
  // The same part of the console, but not the same allocation or folder, which the other project does not have.
  const part = useLocation().pathname.split("/")[1];
  const data = projects.map(({ id, name, org_name }) => ({ value: id, label: `${org_name} / ${name}` }));
  return (
    <NativeSelect
      className="switcher"
      aria-label="Project"
      data={data.sort((one, other) => one.label.localeCompare(other.label))}
      value={project?.id}
      onChange={({ target }) => void navigate(`/${part}?in=${target.value}`)}
    />
  );
}

function Funds() {
  const { data } = useGet("billing/balance", {});
  if (!data) return null;
  return (
    <Button
      component={Link}
      to="/billing"
      className="funds"
      variant="default"
      leftSection={<Wallet size={16} />}
      title="Available to spend"
    >
      {funds(data.available, data.currency)}
    </Button>
  );
}

function Unread() {
  const { data } = useGet("notifications", { unread: true, page_size: 9 }, { global: true });
  const unread = data?.items.length ? `${data.items.length}${data.next_cursor ? "+" : ""}` : "";
  return (
    <ActionIcon
      component={Link}
      to="/notifications"
      className="bell"
      variant="default"
      size={36}
      aria-label={`Notifications, ${unread || "none"} unread`}
    >
      <Bell size={18} />
      {unread && <b>{unread}</b>}
    </ActionIcon>
  );
}

function Person() {
  const { user } = useWho();
  const navigate = useNavigate();
  const dark = useComputedColorScheme() === "dark";
  const { setColorScheme } = useMantineColorScheme({ keepTransitions: true });
  const signOut = action({
    label: "Sign out",
    run: () => api.post("auth/logout", {}),
    then: () => {
      keepProof(null);
      return navigate("/");
    },
  });
  return (
    <Menu position="bottom-end" width={210} withInitialFocusPlaceholder={false}>
      <Menu.Target>
        <ActionIcon variant="default" size={36} aria-label={`Account: ${user.username}`}>
          <UserRound size={18} />
        </ActionIcon>
      </Menu.Target>
      <Menu.Dropdown>
        <Menu.Item component={Link} to="/account" leftSection={<UserRound size={16} />}>
          Your account
          <div className="quiet small">{user.username}</div>
        </Menu.Item>
        <Menu.Item
          leftSection={dark ? <Sun size={16} /> : <Moon size={16} />}
          onClick={() => setColorScheme(dark ? "light" : "dark")}
        >
          {dark ? "Light theme" : "Dark theme"}
        </Menu.Item>
        <Menu.Item leftSection={<LogOut size={16} />} onClick={() => void start(signOut)}>
          Sign out
        </Menu.Item>
      </Menu.Dropdown>
    </Menu>
  );
}

export function Top({ menu, toggle, operating }: { menu: boolean; toggle: () => void; operating: boolean }) {
  const { project } = useWho();
  return (
    <header className="top">
      <ActionIcon
        className="burger"
        variant="default"
        size={36}
        aria-label="Menu"
        aria-expanded={menu}
        onClick={toggle}
      >
        {menu ? <X size={18} /> : <Burger size={18} />}
      </ActionIcon>
      <Brand />
      {operating || !project ? (
        <strong className="switcher">{operating && "Control room"}</strong>
      ) : (
        <Switcher />
      )}
      {project && !operating && <Funds />}
      <Unread />
      <Person />
    </header>
  );
}
