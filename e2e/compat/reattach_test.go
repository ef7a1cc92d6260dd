package compat

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// The second host checks that the saved pid is the one that serves, and ends it.
func TestKeepOrphansLetsAHostReattach(t *testing.T) {
	t.Parallel()
	for _, plugin := range []version{rev2017, v149, v180} {
		t.Run(plugin.String(), func(t *testing.T) {
			t.Parallel()
			b := harness.New(t, longTmp)
			flags := append(v180.hostFlag(), "--keep-orphans")
			detach := []string{v180.host(t), "-detach", "saved.json", plugin.plugin(t)}
			requireStartFailure(t, b.Run(detach...))

			b.Must(b.Shim(flags, detach...)...)
			var saved struct{ Pid int }
			require.NoError(t, json.Unmarshal([]byte(b.Read("saved.json")), &saved))
			orphan, err := os.FindProcess(saved.Pid) // holds a pidfd, so it can't hit a successor
			require.NoError(t, err)
			t.Cleanup(func() { _ = orphan.Kill() })

			// Another launch sweeps the same TMPDIR, and must spare the orphan's socket.
			b.Must(b.Shim(v180.hostFlag(), v180.host(t), plugin.plugin(t))...)

			assert.Equal(t, "ok\n", b.Must(b.Shim(flags, v180.host(t), "-reattach", "saved.json")...).Stdout)
		})
	}
}

// debugProvider starts the fixture provider as a debugger would, and returns the
// value of TF_REATTACH_PROVIDERS that it prints.
func debugProvider(b *harness.Box) (provider *harness.Process, value string) {
	provider = b.Start(fixtureProvider(b.T), "-debug")
	for {
		if quoted, found := strings.CutPrefix(strings.TrimSpace(provider.Line()), "TF_REATTACH_PROVIDERS="); found {
			return provider, strings.Trim(quoted, "'")
		}
	}
}

func TestDoctorNamesAReattachedProviderThatIsGone(t *testing.T) {
	t.Parallel()
	b, shim := harness.New(t, shortTmp), harness.Shim(t)
	provider, value := debugProvider(b)
	b.Setenv("TF_REATTACH_PROVIDERS=" + value)
	assert.Regexp(t, `ok +TF_REATTACH_PROVIDERS +the host will not start example.test/shim/fixture`,
		b.Must(shim, "doctor").Stdout)

	r := b.Run(shim, "doctor", "--offline=terraform-provider-fixture")
	assert.Equal(t, 1, r.Status)
	assert.Regexp(t, `fail +TF_REATTACH_PROVIDERS .*--offline can't be enforced`, r.Stdout)

	require.NoError(t, provider.Process.Kill())
	provider.Status()
	r = b.Run(shim, "doctor")
	assert.Equal(t, 1, r.Status)
	assert.Regexp(t, `fail +TF_REATTACH_PROVIDERS +it says that example.test/shim/fixture listens at `+b.Tmp+
		`/plugin\d+, but nothing answers there .*\n +hint: unset it`, r.Stdout)

	b.Setenv("TF_REATTACH_PROVIDERS='" + value + "'") // with the quotes that are meant for a shell
	assert.Regexp(t, `fail +TF_REATTACH_PROVIDERS .* is not the JSON`, b.Run(shim, "doctor").Stdout)
}

func TestAPolicyRefusesAReattachedProviderThatItWouldConfine(t *testing.T) {
	t.Parallel()
	const rule = "version = 1\n[[plugin]]\nmatch = \"example.test/shim/fixture\"\n"
	// Each way gives the value to Terraform, and returns the command to plan with.
	for name, way := range map[string]func(b *harness.Box, tf, value string) []string{
		"set for the run": func(b *harness.Box, tf, value string) []string {
			b.Setenv("TF_REATTACH_PROVIDERS=" + value)
			return []string{tf, "plan"}
		},
		"set by a script": func(b *harness.Box, tf, value string) []string {
			return []string{b.Script("plan", `TF_REATTACH_PROVIDERS="$2" "$1" plan`), tf, value}
		},
		"set by Terragrunt": func(b *harness.Box, tf, value string) []string {
			b.Write("terragrunt.hcl", fmt.Sprintf(`terraform {
				extra_arguments "debug" {
					commands = ["init", "plan"]
					env_vars = { TF_REATTACH_PROVIDERS = %q }
				}
			}`, value))
			b.Setenv("TG_TF_PATH="+tf, "TF_CLI_ARGS_init=-plugin-dir="+b.Mkdir(b.Root+"/empty"))
			return []string{terragrunt.path(b.T), "plan"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := harness.New(t, shortTmp)
			b.Write("main.tf", requireProviders("fixture")+oneNote)
			_, value := debugProvider(b)
			plan := way(b, terraform115.path(t), value)

			r := b.Run(b.Shim([]string{"--policy", b.Write(b.Root+"/strict.toml", rule)}, plan...)...)
			assert.NotZero(t, r.Status)
			assert.NotContains(t, r.Text(), "1 to add")
			assert.Regexp(t, `shim: .*TF_REATTACH_PROVIDERS names example.test/shim/fixture, .*strict.toml:2 .*\n`+
				`shim: hint: .*confine = false`, r.Stderr)

			free := b.Write(b.Root+"/free.toml", rule+"confine = false\n")
			assert.Contains(t, b.Must(b.Shim([]string{"--policy", free}, plan...)...).Text(), "1 to add")
		})
	}
}
