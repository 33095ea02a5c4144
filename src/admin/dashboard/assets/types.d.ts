// The fields of the admin API's responses that the pages use. This file is not served.

export type ByReason = Record<string, number>;
export type Severity = "ok" | "warn" | "critical" | "neutral";
export type State = "healthy" | "lagging" | "dropping" | "offline" | "ended";

/** Fills `root`, and keeps it current until `signal` aborts. */
export type View = (root: HTMLElement, query: URLSearchParams, signal: AbortSignal) => void;

export interface Page<T> {
  total: number;
  items: T[];
}
export interface CursorPage<T> {
  next: string | null;
  items: T[];
}

export interface Backlog {
  messages: number;
  bytes: number;
  stored_messages: number;
  stored_bytes: number;
  in_flight: number;
  oldest_seconds: number;
}

export interface BrokerStats {
  version: string;
  uptime_seconds: number;
  received: { messages: number };
  sent: { messages: number };
  unmatched_messages: number;
  denied_messages: number;
  refused_messages: number;
  dropped: ByReason;
  paced_seconds: number;
  disconnects: ByReason;
  clients: Record<"connected" | "offline" | "lagging" | "dropping" | "subscriptions", number>;
  backlog: Backlog;
  retained_messages: number;
  retained_bytes: number;
  retained_expired: number;
  memory: Record<"flow_bytes" | "max_flow_bytes" | "state_bytes" | "max_state_bytes" | "resident_bytes", number>;
  store: Store | null;
  bridges: Client[];
}

export interface Store {
  used_bytes: number;
  capacity_bytes: number;
  file_bytes: number;
  is_full: boolean;
  is_failing: boolean;
  sync_time: { sum: number; count: number };
}

export interface Client {
  client_id: string;
  kind: "client" | "group" | "bridge";
  state: State;
  connected: boolean;
  username: string | null;
  address: string | null;
  mqtt: string | null;
  connected_seconds: number | null;
  strategy: string;
  max_bytes: number;
  max_messages: number | null;
  backlog: Backlog;
  taken: number;
  dropped: number;
  dropped_by_reason: ByReason;
  subscriptions: number;
  last_disconnect: { reason: string; text: string; seconds_ago: number } | null;
}

export interface Subscription {
  filter: string;
  qos: number;
  no_local: boolean;
  retain_as_published: boolean;
  identifier: number | null;
}

export interface Message {
  topic: string;
  qos: number;
  retain: boolean;
  size: number;
  age_seconds: number;
  payload?: string;
  payload_base64?: string;
  truncated: boolean;
}

export interface Branch {
  topic: string;
  has_children: boolean;
  message: Message | null;
}

export type WatchLine = Message | { dropped: number } | { watching: string };

export interface Chart {
  name: "messages" | "bytes" | "drops";
  svg: string;
  series: { name: string; latest: number; peak: number }[];
}
