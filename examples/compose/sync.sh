#!/usr/bin/env bash
# Syncs every collection of the database `shop` into Postgres. After the first run, only the changes move.
set -euo pipefail
cd "$(dirname "$0")"

connector() {
  docker compose run --rm -T --user "$(id -u):$(id -g)" "$@"
}

# Built here, since `run` would print the build's progress into the pipe.
for service in source destination; do
  [ -n "$(docker images --quiet "$(docker compose config --images "$service")")" ] || docker compose build "$service"
done

catalog=$(connector source discover --config source.json < /dev/null | jq 'select(.catalog) | {streams:
  [.catalog.streams[] | {stream: .} +
  if .default_cursor_field then {sync_mode: "incremental", destination_sync_mode: "append_dedup"}
  else {sync_mode: "full_refresh", destination_sync_mode: "overwrite"} end]}')
echo "$catalog" > catalog.json

touch state.jsonl
connector source read --config source.json --catalog catalog.json --state state.jsonl < /dev/null |
  connector destination write --config destination.json --catalog catalog.json |
  tee -a state.jsonl | jq --raw-output '.log.message // empty'
