package portable

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// goesOn lets a script show what it sees after a denial.
const goesOn = `denials = "list"`

func TestAPluginGetsOnlyTheVariablesOfItsRule(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.Setenv("CLOUD_KEY=given", "OTHER_KEY=made-up-secret")
	require.Equal(t, "given,,set\n", output(b, launch{
		Policy: rule(goesOn, `env = ["CLOUD_*"]`, `set = { PROXY = "set" }`),
		Script: `echo "$CLOUD_KEY,$OTHER_KEY,$PROXY"; grep -ls made-up-secre[t] /proc/[0-9]*/environ`,
	}))
}

func TestAPluginReadsOnlyWhatItsRuleGives(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.Write(b.Root+"/home/.cloud/config", "given\n")
	b.Write(b.Root+"/home/.ssh/key", "made-up-secret\n")
	require.Regexp(t, `^given\ncat: .*key.*Permission denied\n$`, output(b, launch{
		Policy: rule(goesOn, `read = ["~/.cloud"]`),
		Script: "cat ~/.cloud/config; cat ~/.ssh/key",
	}))
}

func TestAPluginWritesOnlyWhereItsRuleAllows(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.Mkdir("out")
	b.Write("in/file", "original")
	require.Regexp(t, `^(.*Permission denied\n){2}$`, output(b, launch{
		Policy: rule(goesOn, `read = ["in"]`, `write = ["out"]`),
		Script: `echo made >"$TMPDIR/file" && mv "$TMPDIR/file" out/; touch planted; echo changed >>in/file`,
	}))
	require.Equal(t, "made\n", b.Read("out/file"))
	require.Equal(t, "original", b.Read("in/file"))
	require.NoFileExists(t, b.Path("planted"))
}

func TestAnUnlistedPluginNeverExecutes(t *testing.T) {
	t.Parallel()
	o := run(newBox(t), launch{Name: "hashicorp/other", Policy: rule()})
	require.False(t, o.Started)
	require.Equal(t, 1, o.Status)
	require.Contains(t, o.Stderr, "hashicorp/other was not started, as no rule in")
}

func TestAConfinedPluginCantUseTheKeyring(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	require.Equal(t, "<nil>\n", output(b, launch{Script: "try keyring"}))
	require.Equal(t, "function not implemented\n", output(b, launch{Script: "try keyring", Policy: watching("off")}))
	require.Contains(t, run(b, launch{Script: "try keyring", Policy: rule()}).Stderr, "denied the system call keyctl")
	ignoring := launch{Script: "try keyring", Policy: rule(`ignore = ["keyctl"]`)}
	require.Equal(t, "permission denied\n", output(b, ignoring))
}

func TestAConfinedPluginSignalsOthersOnlyBeforeLandlock6(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	other := b.Start("cat")
	signalled := output(b, launch{
		Script: fmt.Sprintf("kill -0 %d 2>/dev/null && echo yes", other.Process.Pid), Policy: rule(listing),
	}) == "yes\n"
	require.Equal(t, landlockVersion(t) < 6, signalled)
}
