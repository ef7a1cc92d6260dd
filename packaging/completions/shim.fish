# fish completion for shim(1)

# Prints the words after the flags of run or wrap, and fails if a flag may still come.
function __shim_program
    set -l words (commandline -opc)[3..-1]
    while set -q words[1]
        switch $words[1]
            case --wrapper --host --transport --dir --offline --log --policy --report-file --audit
                set -e words[1]
            case --
                string join \n -- $words[2..-1]
                return 0
            case '-*'
            case '*'
                string join \n -- $words
                return 0
        end
        set -e words[1]
    end
    return 1
end

function __shim_is
    set -l words (commandline -opc)
    contains -- "$words[2]" $argv
end

function __shim_takes_flags
    __shim_is $argv; and not __shim_program >/dev/null
end

function __shim_complete_program
    complete -C (string join ' ' -- (__shim_program | string escape) (commandline -ct) | string collect -a)
end

complete -c shim -f -n __fish_use_subcommand -a run -d 'Run a host, or a script that starts hosts'
complete -c shim -f -n __fish_use_subcommand -a env -d 'Send the hosts of this shell through shim'
complete -c shim -f -n __fish_use_subcommand -a wrap -d 'Stand between a host and one plugin'
complete -c shim -f -n __fish_use_subcommand -a doctor -d 'Say why plugins will or will not start here'
complete -c shim -f -n __fish_use_subcommand -a version -d 'Print the version'
complete -c shim -f -n __fish_use_subcommand -a help -d 'Print the commands and flags'

complete -c shim -n '__shim_takes_flags run' -l wrapper -x -a '(__fish_complete_command)' -d 'Put a command before each plugin'
complete -c shim -n '__shim_takes_flags run' -l host -x -d 'Treat these programs as hosts too'
complete -c shim -n '__shim_takes_flags run' -l no-wrap -d 'Only give the host a usable TMPDIR'
complete -c shim -n '__shim_takes_flags run' -l follow -d 'Also wrap below make or a script'
complete -c shim -n '__shim_takes_flags run' -l report -d 'Print the time and memory of each plugin'
complete -c shim -n '__shim_takes_flags run' -l report-file -r -F -d 'Write the same figures as JSON'
complete -c shim -n '__shim_takes_flags run' -l audit -r -F -d 'Draft a policy in this file'

complete -c shim -n '__shim_takes_flags run wrap; or __shim_is doctor' -l policy -r -F -d 'Give each plugin only what this file lists'
complete -c shim -n '__shim_takes_flags run wrap' -l keep-logs -d 'Let providers write logs that are thrown away'
complete -c shim -n '__shim_takes_flags run wrap' -l transport -x -a 'abstract path direct' -d 'What the host dials'
complete -c shim -n '__shim_takes_flags run wrap' -l dir -x -a '(__fish_complete_directories)' -d 'Make private directories here'
complete -c shim -n '__shim_takes_flags run wrap' -l shared-tmp -d 'Give the plugin the TMPDIR of the host under a short name'
complete -c shim -n '__shim_takes_flags run wrap; or __shim_is doctor' -l offline -x -d 'Give matching plugins no network'
complete -c shim -n '__shim_takes_flags run wrap' -l tmpfs -d 'Make the private TMPDIR a tmpfs'
complete -c shim -n '__shim_takes_flags run wrap' -l keep-orphans -d 'Execute the plugin in place, with no relay'
complete -c shim -n '__shim_takes_flags run wrap' -l log -x -a 'trace debug info warn error off' -d 'Log each decision'
complete -c shim -n '__shim_is run wrap' -f -a '(__shim_complete_program)'

complete -c shim -n '__shim_is doctor' -l json -d 'Print the report as JSON'
complete -c shim -n '__shim_is env' -l fish -d 'Print the line for fish'
complete -c shim -n '__shim_is env' -l github -d 'Print only the directory'
