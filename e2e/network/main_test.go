// Package network is the home of the tests of connect, and of the network of a rule without it. Most run a real client
// bare, under a policy and in an audit, and compare what it prints: start with compare.
//
// Two kinds stand elsewhere. What depends on the kernel is in e2e/portable, which also runs on other kernels. A
// situation that needs root's set-up, or whose hints have to be followed, is a row in e2e/differential.
package network

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// trial is a script for a plugin.
type trial struct {
	needs   string // programs
	env     string // entries, separated by spaces
	connect string // likewise
	script  string
	want    string // a regexp for all that it prints bare
}

// newBox makes a box for a user that is not root. It has an account, which ssh and PostgreSQL need.
func newBox(t *testing.T) *harness.Box {
	const nobody = 65534
	if uid := os.Geteuid(); uid != 0 {
		return harness.NewAs(t, uid, 40)
	}
	return harness.NewAs(t, nobody, 40)
}

// policy returns the flags for a policy with one rule for every plugin.
func policy(b *harness.Box, connect string, lines ...string) []string {
	list := strings.Join(strings.Fields(fmt.Sprintf("%q", strings.Fields(connect))), ", ")
	text := "version = 1\n[[plugin]]\nmatch = '*'\nconnect = " + list + "\n" + strings.Join(lines, "\n")
	return []string{"--policy", b.Write(b.Root+"/policy.toml", text)}
}

// run has a plugin run a script, bare if there are no flags. It returns the script's output, and what shim said.
func run(b *harness.Box, flags []string, script string) (output, said string) {
	log, fake := b.Write(b.Root+"/log", ""), harness.Fake(b.T)
	argv := []string{fake, "host", "-log", log, fake, "script", script}
	if flags != nil {
		argv = b.Shim(append([]string{"--host", "fake"}, flags...), argv...)
	}
	r := b.Run(argv...)
	before, rest, _ := strings.Cut(b.Read(log), "<script>\n")
	output, after, _ := strings.Cut(rest, "</script>\n")
	return output, before + after + r.Stderr
}

// compare checks that a script prints the same bare, under "stop", in an audit and under that audit's draft. It may
// read the directory in $FILES.
func compare(t *testing.T, files string, c trial) {
	b := newBox(t)
	for program := range strings.FieldsSeq(c.needs) {
		harness.Need(t, program)
	}
	b.Setenv(strings.Fields(c.env)...)
	script := strings.ReplaceAll(c.script, "$FILES", files)
	bare, _ := run(b, nil, script)
	require.Regexp(t, "^(?s:"+c.want+")$", bare)

	confined, said := run(b, policy(b, c.connect, fmt.Sprintf("read = [%q]", files), `env = ["GODEBUG"]`), script)
	assert.Equal(t, bare, confined, "under the policy")
	assert.Empty(t, said)

	draft := b.Root + "/draft.toml"
	audited, said := run(b, []string{"--audit", draft}, script)
	assert.Equal(t, bare, audited, "in an audit, which said %s", said)
	drafted, said := run(b, []string{"--policy", draft}, script)
	assert.Equal(t, bare, drafted, "under the draft, where shim said %s\n%s", said, b.Read(draft))
}

// compareAll runs each trial in a subtest.
func compareAll(t *testing.T, files string, trials map[string]trial) {
	for name, c := range trials {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			compare(t, files, c)
		})
	}
}

// stageFiles returns a directory with sockets.py, and with these of the clients "go", "glibc" and "musl".
func stageFiles(t *testing.T, clients ...string) string {
	b := harness.New(t, 40)
	script, err := os.ReadFile("testdata/sockets.py")
	require.NoError(t, err)
	b.Write("sockets.py", string(script))
	for _, client := range clients {
		compiler := map[string][]string{
			"go":    {"go", "build", "-buildvcs=false", "-o", b.Path(client), "./testdata/client"},
			"glibc": {"gcc", "-o", b.Path(client), "testdata/client.c"},
			"musl":  {"musl-gcc", "-static", "-o", b.Path(client), "testdata/client.c"},
		}[client]
		if _, err := exec.LookPath(compiler[0]); err == nil { // otherwise its trials skip
			out, err := exec.Command(compiler[0], compiler[1:]...).CombinedOutput()
			require.NoError(t, err, "%s", out)
		}
	}
	return b.Dir
}
