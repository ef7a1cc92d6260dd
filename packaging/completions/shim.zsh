#compdef shim

local -a subcommands=(
  'run:run a host, or a script that starts hosts'
  'env:send the hosts of this shell through shim'
  'wrap:stand between a host and one plugin'
  'doctor:say why plugins will or will not start here'
  'version:print the version'
  'help:print the commands and flags'
)
local -a isolation=(
  '--policy=[give each plugin only what this file lists]:policy:_files'
  '--offline=[give matching plugins no network]:patterns:'
)
local -a shared=(
  $isolation
  '--keep-logs[let providers write logs that are thrown away]'
  '--transport=[what the host dials]:transport:(abstract path direct)'
  '--dir=[make private directories here]:directory:_files -/'
  '--shared-tmp[give the plugin the TMPDIR of the host under a short name]'
  '--tmpfs[make the private TMPDIR a tmpfs]'
  '--keep-orphans[execute the plugin in place, with no relay]'
  '--log=[log each decision]:level:(trace debug info warn error off)'
  '(-)1:program:_command_names -e'
  '*::arguments:_normal'
)

if (( CURRENT == 2 )); then
  _describe command subcommands
  return
fi

shift words
(( CURRENT-- ))
case $words[1] in
  run)
    _arguments -S -A '-*' \
      '--wrapper=[put a command before each plugin]:command:_cmdstring' \
      '--host=[treat these programs as hosts too]:names:' \
      '--no-wrap[only give the host a usable TMPDIR]' \
      '--follow[also wrap below make or a script]' \
      '--report[print the time and memory of each plugin]' \
      '--report-file=[write the same figures as JSON]:file:_files' \
      '--audit=[draft a policy in this file]:file:_files' \
      $shared
    ;;
  env) _arguments '--fish[print the line for fish]' '--github[print only the directory]' ;;
  wrap) _arguments -S -A '-*' $shared ;;
  doctor) _arguments -S '--json[print the report as JSON]' $isolation '*:directory or plugin:_files' ;;
  */*) _files ;;
esac
