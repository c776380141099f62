import { useDocumentTitle } from "@mantine/hooks";
import { ChevronLeft } from "lucide-react";
import { Fragment, type ReactNode } from "react";
import { Link, NavLink } from "react-router";

interface Titled {
  title: string;
  about?: ReactNode;
  actions?: ReactNode;
  children: ReactNode;
}

interface PageProps extends Titled {
  badge?: ReactNode;
  back?: [to: string, label: string];
}

export function Page({ title, about, badge, back, actions, children }: PageProps) {
  useDocumentTitle(`${title} · gpuaas`);
  return (
    <div className="page">
      <div className="heading">
        <div>
          {back && (
            <Link to={back[0]} className="back">
              <ChevronLeft size={14} />
              {back[1]}
            </Link>
          )}
          <div className="row">
            <h1>{title}</h1>
            {badge}
          </div>
          {about && <div className="quiet">{about}</div>}
        </div>
        <div className="row">{actions}</div>
      </div>
      {children}
    </div>
  );
}

export function Section({ title, about, actions, children }: Partial<Titled>) {
  return (
    <section className="panel" aria-label={title}>
      {title && (
        <div className="heading">
          <div>
            <h2>{title}</h2>
            {about && <div className="quiet">{about}</div>}
          </div>
          <div className="row">{actions}</div>
        </div>
      )}
      {children}
    </section>
  );
}

export function Tabs({ label, tabs }: { label: string; tabs: [to: string, label: string][] }) {
  return (
    <nav className="tabs" aria-label={label}>
      {tabs.map(([to, name]) => (
        <NavLink key={to} to={to} end>
          {name}
        </NavLink>
      ))}
    </nav>
  );
}

export function Figure({ label, note, children }: { label: string; note?: ReactNode; children: ReactNode }) {
  return (
    <div className="panel figure" role="group" aria-label={label}>
      <div className="quiet">{label}</div>
      <strong>{children}</strong>
      {note && <div className="quiet small">{note}</div>}
    </div>
  );
}

/** One without a value is left out. */
export function Facts({ facts }: { facts: Record<string, ReactNode> }) {
  return (
    <dl className="facts">
      {Object.entries(facts)
        .filter(([, value]) => !!value || value === 0)
        .map(([name, value]) => (
          <Fragment key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </Fragment>
        ))}
    </dl>
  );
}
