// What the APIs return, as far as the console reads it, and what a page is given.

interface JSON {
  rawJSON(text: string): unknown;
}

interface View {
  vhost: string;
  /** What follows the page's own name in the address. */
  name: string;
  /** `vhosts` are those that the user may look into. */
  server: { vhosts: string[]; isCluster: boolean };
  /** Settings of the page, which are there again after Back or a reload. */
  remember<T extends object>(key: string, initial: T): T;
  /** Runs `refresh` now, after each action, and every few seconds while the page is shown. */
  live(refresh: () => Promise<void>): void;
}

interface Rate {
  rate: number;
}

interface MessageStats {
  redeliver: number;
  publish_details: Rate;
  deliver_get_details: Rate;
  ack_details: Rate;
  redeliver_details: Rate;
}

interface Depths {
  messages: number;
  messages_ready: number;
  messages_unacknowledged: number;
  messages_delayed: number;
  messages_waitlisted: number;
  messages_in_streams: number;
}

interface Overview {
  queue_totals: Depths;
  object_totals: { connections: number; consumers: number; queues: number };
  message_stats: MessageStats;
  sync_waits: { count: number; seconds: number };
  blocked_connections: number;
  disk_free_alarm: boolean;
  mem_alarm: boolean;
}

interface Queue extends Depths {
  name: string;
  vhost: string;
  type: "classic" | "quorum" | "stream";
  durable: boolean;
  exclusive: boolean;
  auto_delete: boolean;
  arguments: Record<string, unknown>;
  policy: string | null;
  operator_policy: string | null;
  effective_policy_definition: Record<string, unknown>;
  consumers: number;
  messages_dlx: number;
  oldest_message_age_ms: number | null;
  message_stats: MessageStats;
}

interface Finding {
  /** It reads on from the queue's name. */
  text: string;
}

interface Suspect {
  vhost: string;
  name: string;
  findings: Finding[];
}

interface Paged<T> {
  items: T[];
  page: number;
  page_count: number;
  filtered_count: number;
}

interface Browsed {
  id: string;
  delivery_count: number;
  exchange: string;
  routing_key: string;
  redelivered: boolean;
  properties: { headers?: Record<string, unknown> } & Record<string, unknown>;
  payload: string;
  payload_bytes: number;
}

interface Pulled {
  queue: string;
  body?: string;
  body_base64?: string;
  attempt?: number;
  headers?: Record<string, unknown>;
  amqp?: Record<string, string>;
}

interface Transaction {
  transaction: string;
  push: string[];
  pull: string[];
  state: "idle" | "open";
  round: number;
  last_committed_round: number;
  pulled: number;
  staged: number;
  lag: Record<string, number>;
  timeout_ms: number;
  temporary: boolean;
  last_lockout: { round: number; cause: string } | null;
  token_state?: string;
}

interface Hop {
  source: string;
  destination: string;
  destination_type: "queue" | "exchange";
}

interface Binding extends Hop {
  routing_key: string;
  arguments: Record<string, unknown>;
  properties_key?: string;
}

interface Reached {
  hops: Hop[];
  bindings: Binding[];
  queues: string[];
}

interface Policy {
  name: string;
  pattern: string;
  "apply-to": string;
  priority: number;
  definition: Record<string, unknown>;
}

interface Exchange {
  name: string;
  type: string;
  durable: boolean;
  auto_delete: boolean;
  internal: boolean;
  arguments: Record<string, unknown>;
  policy: string | null;
  alternate_exchange: string | null;
  messages_delayed?: number;
}

interface Connection {
  name: string;
  user: string;
  state: string;
  ssl: boolean;
  channels: number;
  connected_at: number;
  client_properties: { product?: unknown; connection_name?: unknown };
}

interface Consumer {
  consumer_tag: string;
  queue: { name: string };
  channel_details: { number: number; connection_name: string; user: string };
  ack_required: boolean;
  prefetch_count: number;
  messages_unacknowledged: number;
  active: boolean;
}

interface Permission {
  user: string;
  vhost: string;
  configure: string;
  write: string;
  read: string;
}

interface Cluster {
  leader: string | null;
  term: number;
  tolerates: number;
  alarms: string[];
  nodes: ClusterNode[];
}

interface ClusterNode {
  node: string;
  role: "leader" | "follower" | "learner";
  reachable: boolean;
  damaged: boolean;
  disk_free_alarm: boolean;
  lag: number | null;
  disk_free: number | null;
  uptime: number | null;
  version: string | null;
  copying: { files_done: number; files: number } | null;
}

interface Coroutine {
  thread: number;
  name: string | null;
  spawned_at: string;
  state: string;
  waits_for?: string;
  waits_at?: string;
}
