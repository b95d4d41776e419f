// The API's answers, as far as the dashboard reads them. Times are RFC 3339.

interface Table<Row> {
  rows: Row[];
  next?: string;
  complete_from?: string;
  unknown?: string[];
  gaps?: unknown[];
}

interface Reading {
  sensor: string;
  time: string;
  value: number | null;
  quality: "good" | "uncertain" | "bad";
  unit?: string;
  reason?: string;
  text?: string;
  state?: string;
  silent?: boolean;
}

interface Sensor {
  sensor: string;
  unit: string | null;
  tags: Record<string, string>;
  feature?: boolean;
  machine: string;
  type?: "number" | "text";
  description?: string;
  states?: Record<string, string>;
  on_change?: boolean;
  counter_max?: number;
  silent_after?: string;
}

interface Hour {
  sensor: string;
  hour: string;
  max: number;
  max_time: string;
  min: number;
  mean: number;
  count: number;
}

/** The highest reading of an hour. Its time is not always known. */
interface Peak {
  hour: string;
  max: number;
  max_time: string | null;
}

interface Alert {
  id: number;
  rule: string;
  sensor: string;
  severity: "info" | "warning" | "critical";
  active: boolean;
  acknowledged: boolean;
  shelved: boolean;
  raised_at: string;
  cleared_at: string | null;
  message: string;
  count: number;
  condition: string;
  held?: boolean;
  held_reason?: string;
  stands_for?: { names: string[]; count: number };
  fault?: string;
  stage?: "named" | "doubled" | "quadrupled";
  evidence?: { sensor: string; time: string; waveforms: string[] };
  shelved_until?: string;
  remarks?: { time: string; action: string; by: string | null; comment: string | null }[];
}

/** One stretch of time for which an alert was active. */
interface Episode extends Pick<
  Alert,
  "rule" | "sensor" | "severity" | "condition" | "message" | "raised_at" | "cleared_at"
> {
  alert: number;
  acknowledged_at: string | null;
}

interface Note {
  id: number;
  sensor: string;
  time: string;
  text: string;
  by: string | null;
}

interface Silence {
  id: number;
  sensor: string[];
  tags: Record<string, string>;
  until: string;
  by: string | null;
  comment: string | null;
}

type Rule = { name: string; match: string; kind: string } & Record<string, unknown>;

interface Limits {
  above?: number;
  below?: number;
  critical_above?: number;
  critical_below?: number;
  normal?: number;
  zones?: [number, number, number];
}

interface Watch {
  rule: string;
  sensor: string;
  kind: string;
  state: "judging" | "learning" | "gated" | "blind";
  reason: string | null;
  limits: Limits | null;
}

type Rules = Table<Watch> & { rules: Rule[] };

interface Spectrum {
  time: string;
  end: string;
  sample_rate_hz: number;
  resolution_hz: number;
  unit: string | null;
  amplitudes: number[];
  shaft_hz: number | null;
  shaft_measured: boolean;
  stated_hz: number | null;
  bands: { name: string; hz: [number, number] }[];
  fault_frequencies: Record<string, number> | null;
  band_hz: [number, number] | null;
  defect: string | null;
}

interface Block {
  time: string;
  sample_rate_hz: number;
  scale: number;
  samples: (number | null)[] | null;
}

interface Source {
  kind: string;
  name: string;
  state: "connecting" | "up" | "degraded" | "down" | "closed";
  since: string;
  last_seen: string | null;
  counters: Record<string, number>;
  last_error: string | null;
  last_error_at: string | null;
  rejected_payloads: { time: string; topic: string; reason: string; payload: string }[];
  refused_clients?: {
    time: string;
    address: string;
    client_id: string | null;
    user: string | null;
    reason: string;
    tries: number;
  }[];
  ignored_text?: { sensor: string; text: string };
  url?: string;
}

interface Forecast {
  bytes_per_day: number;
  days_until_full: number;
  days_held: number;
}

interface Store {
  sensors: number;
  readings_retained: number;
  evicted_up_to: number;
  retained_from: string | null;
  retained_to: string | null;
  times_from: string | null;
  readings_forecast: Forecast | null;
  waveforms_forecast: Forecast | null;
  disk_nearly_full: boolean;
  readings_bytes: number;
  readings_size: number;
  waveforms_bytes: number;
  waveforms_size: number;
  damaged_bytes: number;
  gaps: unknown[];
  bytes_written: number;
  syncs: number;
  uptime_seconds: number;
}

type Role = "read" | "operate" | "engineer" | "admin";

interface Caller {
  /** The token's; null on a gateway without tokens. */
  name: string | null;
  role: Role;
}

interface Overview {
  now: string;
  offset: number;
  caller: Caller;
  rules_version: string;
  failure: string | null;
  latest: { key: string; row: Reading | null }[];
  sensors: { key: string; row: Sensor | null }[];
  alerts: { key: number; row: Alert | null }[];
}

/** Milliseconds since the epoch; `to` is not included. */
interface Span {
  from: number;
  to: number;
}

type Query = Record<string, string | number | boolean | string[] | null | undefined>;
type Child = Node | string | number | null | undefined | false | Child[];
