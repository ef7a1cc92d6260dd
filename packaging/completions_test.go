//go:build packaging

package packaging

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// Each script prints what its shell offers at the end of a line. It is given
// the file of completions and the line.
var completers = map[string]string{
	"bash": `
		source "$1"
		read -ra COMP_WORDS <<<"${2//=/ = }"
		[[ $2 == *' ' ]] && COMP_WORDS+=('')
		COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
		_shim
		printf '%s\n' "${COMPREPLY[@]}"`,
	"fish": `
		source $argv[1]
		complete -C $argv[2] | string replace -r '\t.*' '' | string replace -r '.*=' ''
		true`,
	// zsh completes only at a terminal, and offers each word through compadd.
	"zsh": `
		cp $1 _shim
		cat >.zshrc <<-'EOF'
			fpath=($PWD $fpath)
			autoload compinit && compinit -u -D
			compadd() {
				local -a found
				if (( ! ${@[(I)-[OAD]]} )); then
					builtin compadd -O found "$@"
					print -rl -- $found >>offered
				fi
				builtin compadd "$@"
			}
			finish() { zle complete-word; print finished }
			zle -N finish && bindkey '^I' finish
			PS1=ready
		EOF
		zmodload zsh/zpty
		: >offered
		export ZDOTDIR=$PWD
		zpty shell timeout --foreground --signal=KILL 30 zsh -d -i
		zpty -r shell output '*ready*'
		zpty -w -n shell "$2"$'\t'
		zpty -r shell output '*finished*'
		cat offered`,
}

func TestCompletionsInRealShells(t *testing.T) {
	t.Parallel()
	for shell, script := range completers {
		t.Run(shell, func(t *testing.T) {
			b := harness.New(t, 20)
			b.Setenv("TERM=xterm", "PATH="+b.Path("bin")+":/usr/bin:/bin")
			b.Script("bin/somehost", "")
			argv := []string{
				harness.Need(t, shell), b.Write("complete", script), harness.Root() + "/packaging/completions/shim." + shell,
			}
			offered := func(line string) []string {
				words := strings.Fields(b.Must(append(argv, line)...).Stdout)
				slices.Sort(words)
				return slices.Compact(words)
			}
			assert.ElementsMatch(t, []string{"run", "env", "wrap", "doctor", "version", "help"}, offered("shim "))
			for _, command := range commands {
				assert.Equal(t, helpFlags(t, command), offered("shim "+command+" --"), command)
			}
			assert.Equal(t, []string{"abstract", "direct", "path"}, offered("shim wrap --transport "))
			assert.Equal(t, []string{"debug"}, offered("shim run --log=d"))
			assert.Equal(t, []string{"--tmpfs"}, offered("shim run --log debug --tm"))
			assert.Equal(t, []string{"somehost"}, offered("shim run --log debug -- someho"))
			assert.Equal(t, []string{"somehost"}, offered("shim run someho"))
			assert.Empty(t, offered("shim wrap --no-w"), "a flag of run alone")
			assert.Empty(t, offered("shim run somehost --tm"), "the host's arguments are not ours")
		})
	}
}
