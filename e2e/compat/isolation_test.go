package compat

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestOfflineSinglesOutAProvider(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b, terraform := harness.NewAs(t, uid, longTmp), terraform115.path(t)
		config, address := requireProviders("inner", "outer"), listen(t)
		for _, provider := range []string{"inner", "outer"} {
			for _, probe := range []string{"connect", "loopback", "identity"} {
				config += fmt.Sprintf(`
data "fixture_%[2]s" "%[1]s" {
  provider = %[1]s
  input    = %[3]q
}
output "%[1]s_%[2]s" { value = data.fixture_%[2]s.%[1]s.output }
`, provider, probe, address)
			}
		}
		b.Init(terraform, config, fixtureMirror(b, "inner", "outer"))

		r := b.Must(b.Shim([]string{"--offline", "*-inner"}, terraform, "apply", "-auto-approve", "-no-color")...)
		assert.Empty(t, r.Stderr)
		assert.Contains(t, r.Stdout, `outer_connect = "connected"`)
		assert.Contains(t, r.Stdout, `inner_connect = "dial tcp `+address+`: connect: connection refused"`)
		assert.Contains(t, r.Stdout, `inner_loopback = "connected"`)

		capabilities := func(provider string) uint64 {
			identity := strings.Fields(b.Must(terraform, "output", "-raw", provider+"_identity").Stdout)
			require.Len(t, identity, 2)
			assert.Equal(t, strconv.Itoa(uid), identity[0], "the uid of %s", provider)
			set, err := strconv.ParseUint(identity[1], 16, 64)
			require.NoError(t, err)
			return set
		}
		assert.Zero(t, capabilities("inner")&^capabilities("outer"), "added capabilities")
		awaitCleanTmp(b)
	})
}

// isolation is a choice of namespaces.
type isolation struct{ offline, tmpfs bool }

func (i isolation) flags(glob string) (flags []string) {
	if i.offline {
		flags = append(flags, "--offline", glob)
	}
	if i.tmpfs {
		flags = append(flags, "--tmpfs")
	}
	return flags
}

// eachIsolation runs a test for each choice and each user, with a long TMPDIR.
func eachIsolation(t *testing.T, test func(*testing.T, *harness.Box, isolation)) {
	for name, i := range map[string]isolation{"offline": {offline: true}, "tmpfs": {tmpfs: true}, "both": {true, true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			harness.EachUser(t, func(t *testing.T, uid int) {
				b := harness.NewAs(t, uid, longTmp)
				test(t, b, i)
				awaitCleanTmp(b)
			})
		})
	}
}

func TestIsolatedTFLintUsesTheBroker(t *testing.T) {
	t.Parallel()
	eachIsolation(t, func(_ *testing.T, b *harness.Box, i isolation) {
		j := lint(b, tflint)
		j.check(b.Run(b.Shim(i.flags("tflint"), j.argv...)...))
	})
}

func TestEveryRealHostWorksUnderAPolicy(t *testing.T) {
	t.Parallel()
	for _, host := range realHosts {
		t.Run(host.String(), func(t *testing.T) {
			t.Parallel()
			harness.EachUser(t, func(t *testing.T, uid int) {
				b := harness.NewAs(t, uid, longTmp)
				j, paths, flags := host.prepare(b, host.program), []string{b.Dir}, []string{"--report"}
				if host.program == packer { // its provisioners hand a file over
					paths, flags = append(paths, b.Tmp), append(flags, "--shared-tmp")
				}
				policy := b.Write(b.Root+"/policy.toml",
					"version = 1\n[[plugin]]\nmatch = \"*\"\nwrite = [\""+strings.Join(paths, `", "`)+"\"]\n")
				r := b.Run(b.Shim(append(flags, "--log=error", "--policy", policy), j.argv...)...)
				before, report, _ := strings.Cut(r.Stderr, "PLUGIN ")
				assert.Regexp(t, `\n\S+ +[1-9]\d* +0 `, report, "launches and no failure")
				r.Stderr = before
				j.check(r)
			})
		})
	}
}

func TestIsolatedPairUsesTheBroker(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		plugin version
		flags  string
	}{
		{rev2017, "-netrpc"}, {v101, "-mtls=false"}, {v149, "-mtls"}, {v180, "-mtls"}, {v180, "-mux"},
		{v180, "-skip-host-env"},
	} {
		t.Run(c.plugin.String()+" "+c.flags, func(t *testing.T) {
			t.Parallel()
			eachIsolation(t, func(t *testing.T, b *harness.Box, i isolation) {
				address := listen(t)
				flags := slices.Concat(v180.hostFlag(), i.flags("plugin-*"))
				out := b.Must(b.Shim(flags, v180.host(t), "-broker", "-getenv=TMPDIR", "-connect", address, c.flags,
					c.plugin.plugin(t))...).Stdout
				want := "connected"
				if i.offline {
					want = "dial tcp " + address + ": connect: connection refused"
				}
				tmp, rest, _ := strings.Cut(out, "\n")
				assert.Equal(t, address+": "+want+"\nok\n", rest)
				assert.Equal(t, i.tmpfs, strings.HasPrefix(tmp, "TMPDIR: /proc/"), "only a tmpfs is named through /proc: %s", tmp)
			})
		})
	}
}

func TestBrokersWorkUnderAnEmptyConnect(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	const policy = "version = 1\n[[plugin]]\nmatch = \"*\"\nconnect = []\n"
	for _, flags := range [][]string{nil, {"--tmpfs"}, {"--offline", "*"}} {
		b := harness.NewAs(t, harness.Unprivileged(), longTmp)
		j := lint(b, tflint)
		flags = append(flags, "--policy", b.Write(b.Root+"/policy.toml", policy))
		j.check(b.Run(b.Shim(flags, j.argv...)...))
	}
	b := harness.NewAs(t, harness.Unprivileged(), longTmp)
	packerKeys := fmt.Sprintf("env = [\"CHECKPOINT_DISABLE\"]\nwrite = [%q, %q]", b.Dir, b.Tmp)
	j, file := handOver(b, packer), b.Write(b.Root+"/policy.toml", policy+packerKeys)
	r := b.Run(b.Shim([]string{"--shared-tmp", "--policy", file}, j.argv...)...)
	j.check(r)
	assert.NotContains(t, r.Stderr, "connecting to")
}
