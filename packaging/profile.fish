# What /etc/profile.d/plugin-shim.sh does, for fish: see shim(1).
if status is-login
    set -l link
    set -l host
    for link in '/usr/lib/plugin-shim/optional'/*/*
        set -l parts (string split -r -m 1 / $link)
        contains -- $parts[1] $PATH; and continue
        for host in (command -s -a $parts[2])
            if not string match -q -- '*/plugin-shim/*' $host
                set -gx PATH $parts[1] $PATH
                break
            end
        end
    end
end
