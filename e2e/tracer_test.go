package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// pluginRunning returns a command whose plugin runs a script, with its output in the file log.
func pluginRunning(b *harness.Box, flags []string, script string) []string {
	return fakeHost(b, flags, "-log", "log", harness.Fake(b.T), "script", script)
}

func TestASupervisorWithoutDescriptorsSaysSoAndStops(t *testing.T) {
	t.Parallel()
	for _, act := range []string{"true <secret", "true >made", "given/program"} {
		b := harness.New(t, 40)
		b.Write("secret", "made-up")
		b.Write("given/program", "#!"+b.Script("interpreter", "true"))
		b.Must("mkfifo", b.Mkdir("pipes")+"/there", "pipes/back")
		policy := withPolicy(b, "match = '*'\ndenials = 'stop'\nread = ['given']\nwrite = ['pipes']")
		host := b.Start(pluginRunning(b, policy, `exec 3<>pipes/back 4>pipes/acted
			sed -n 's/^TracerPid:.//p' /proc/self/status >pipes/there; read _ <&3; `+act+"; echo yes >&4")...)

		supervisor := number(t, strings.TrimSpace(b.Read("pipes/there")))
		require.NoError(t, unix.Prlimit(supervisor, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: 3}, nil))
		require.NoError(t, os.WriteFile(b.Path("pipes/back"), []byte("\n"), 0))

		assert.NotZero(t, host.Status(), act)
		said := host.Errors.String() + b.Read("log")
		assert.Regexp(t, "was stopped.*too many open files", said, act)
		assert.NotContains(t, said, "to allow it", act)
		assert.Empty(t, b.Read("pipes/acted"), act)
	}
}

func TestAnAuditWithoutDescriptorsDraftsNoWrongPath(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	b.Must("mkfifo", b.Mkdir("pipes")+"/there", "pipes/back")
	host := b.Start(pluginRunning(b, flags("--audit", b.Root+"/draft.toml"), `exec 3<>pipes/back 4>pipes/there
		sed -n 's/^TracerPid:.//p' /proc/self/status >&4; read _ <&3; true >"$TMPDIR/made"; echo >&4; read _ <&3`)...)
	there, err := os.Open(b.Path("pipes/there"))
	require.NoError(t, err)
	defer func() { _ = there.Close() }()
	var supervisor int
	_, err = fmt.Fscanln(there, &supervisor)
	require.NoError(t, err)

	var usual unix.Rlimit
	require.NoError(t, unix.Prlimit(supervisor, unix.RLIMIT_NOFILE, nil, &usual))
	require.NoError(t, unix.Prlimit(supervisor, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: usual.Max}, nil))
	require.NoError(t, os.WriteFile(b.Path("pipes/back"), []byte("\n"), 0))
	_, err = there.Read(make([]byte, 1))
	require.NoError(t, err)
	require.NoError(t, unix.Prlimit(supervisor, unix.RLIMIT_NOFILE, &usual, nil))
	require.NoError(t, os.WriteFile(b.Path("pipes/back"), []byte("\n"), 0))

	require.Zero(t, host.Status(), host.Errors.String())
	require.NotContains(t, b.Read(b.Root+"/draft.toml"), `made"`)
	require.Regexp(t, "# .*too many open files", b.Read(b.Root+"/draft.toml"))
}

func TestADeniedFileIsNamedWhateverItsNameAndTheWayToIt(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	for _, name := range []string{"n (deleted)", "d (deleted)/file", "secret", "given/first", "given/dir/file"} {
		b.Write(name, "text")
	}
	for link, target := range map[string]string{
		"given/link": "../secret", "given/up": "..", "given/self": "/proc/self/cwd/secret", "in": "given",
	} {
		require.NoError(t, os.Symlink(target, b.Path(link)))
	}
	policy := withPolicy(b, "match = '*'\ndenials = 'list'\nread = ['given']")
	secret := "reading " + b.Path("secret")
	for script, want := range map[string]string{
		"cat 'n (deleted)'":                `read = ["n (deleted)"]`,
		"cat 'd (deleted)/file'":           "reading " + b.Path("d (deleted)/file"),
		"cat given/link":                   secret,
		"cat in/link":                      secret,
		"cat given/up/secret":              secret,
		"cat given/../secret":              secret,
		"cat given/up/../work/secret":      secret,
		"cat /proc/thread-self/cwd/secret": secret,
		"cat given/self":                   "given/self is gone, or leads through a link to /proc/self",
		`ln -s "$PWD/secret" "$TMPDIR/link"; cat "$TMPDIR/link"`:                                      secret,
		`d=$PWD; mkdir "$TMPDIR/d"; cd "$TMPDIR/d"; rmdir ../d; cat ../../../../../../../..$d/secret`: secret,
	} {
		// After these, the tracer knows that the directories can be read.
		const allowed = `cat given/first given/dir/file; echo >"$TMPDIR/own"; cat "$TMPDIR/own"; `
		assert.Contains(t, b.Must(pluginRunning(b, policy, allowed+script)...).Stderr, want, script)
	}
	inTmpfs := pluginRunning(b, append(policy, "--tmpfs"), `ln -s "$PWD/secret" "$TMPDIR"; cd -P "$TMPDIR"; cat secret`)
	assert.Contains(t, b.Must(inTmpfs...).Stderr, secret)
}

func TestADraftWorksForAProgramThatHidesItsMemory(t *testing.T) {
	t.Parallel()
	harness.Need(t, "ssh-agent")
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	const script = `eval "$(ssh-agent -s)"; ssh-add -l; ssh-agent -k`
	draft := b.Root + "/draft.toml"
	b.Must(pluginRunning(b, flags("--audit", draft), script)...)
	assert.NotRegexp(t, `(?m)^(read|write|create) =`, b.Read(draft))
	assert.Regexp(t, `# .*ssh-agent.*hides its`, b.Read(draft))

	r := b.Run(pluginRunning(b, flags("--policy", draft), script)...)
	require.Zero(t, r.Status, r.Text())
	require.Empty(t, r.Stderr)
	require.Contains(t, b.Read("log"), "The agent has no identities")

	r = b.Run(pluginRunning(b, flags("--policy", draft), fmt.Sprintf("ssh-agent -a %s/socket true", b.Dir))...)
	require.Regexp(t, "was stopped.*hides its memory", r.Text(), "a call that is refused can't be told from a denial")
}

func TestAPluginOutsideTheTableHasToHaveEachVariableDecided(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.InitSDK(tf, "sdkv2", `provider "sdk" {}`)
	plan := func(flags ...string) harness.Result { return b.Run(b.Shim(flags, tf, "plan", "-no-color")...) }
	b.Setenv("SDKV2_TOKEN=made-up", "OTHER_TOKEN=made-up", "NOT_IN_ITS_FILE=1")

	listed := plan(withPolicy(b, "match = '*'\ndenials = 'list'")...)
	require.Equal(t, []string{"variables SDKV2_TOKEN, NOT_IN_ITS_FILE, OTHER_TOKEN"}, summed(`variables [^;]+`, listed))
	const rule = "match = '*'\nconnect = []\nenv = ['SDKV2_*']\n"
	require.Equal(t, 1, plan(withPolicy(b, rule+"withhold = ['OTHER_*']")...).Status)
	require.Empty(t, plan(withPolicy(b, rule+"withhold = ['OTHER_*']\nignore = ['$NOT_IN_ITS_FILE']")...).Stderr)

	require.Zero(t, plan("--audit", b.Root+"/draft.toml").Status)
	require.Contains(t, b.Read(b.Root+"/draft.toml"), `env = ["NOT_IN_ITS_FILE", "SDKV2_*"]`+"\n")
	require.Contains(t, b.Read(b.Root+"/draft.toml"), "# Left out: OTHER_TOKEN,")
}
