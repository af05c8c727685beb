#!/usr/bin/env bash
# run_stages.sh SECONDS LOGS ARCHIVE STAGE...
# Makes each target gpu-STAGE in turn, all within that many seconds. The archive of the logs is
# written after each, so a machine that is taken away loses one stage at most.
set -uo pipefail
limit=$1 logs=$2 archive=$3
mkdir -p "$logs" "$(dirname "$archive")"
status=0

for stage in "${@:4}"; do
  began=$SECONDS
  if ((began >= limit)); then
    result='NOT RUN'
  else
    PYTHONUNBUFFERED=1 timeout --kill-after 10 $((limit - began)) "$MAKE" "gpu-$stage" 2>&1 |
      tee "$logs/$stage.log"
    case $? in
      0) result=passed ;;
      124 | 137) result='CUT OFF' ;;
      *) result=FAILED ;;
    esac
  fi
  printf '%-10s%-9s%4d s\n' "$stage" "$result" $((SECONDS - began)) >>"$logs/stages.txt"
  tar -czf "$archive" -C "$(dirname "$logs")" "$(basename "$logs")" || status=1
  [[ $result == passed ]] || status=1
  [[ $result == passed || $stage != install ]] || break
done

cat "$logs/stages.txt"
echo "The logs and results are in $archive"
exit $status
