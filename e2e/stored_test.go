package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// What users have stored with a release has to work with every later one.

// underEveryKey initialises a provider that tries what everyKey gives and what it
// withholds. It returns the policy's flag, and a check of the last apply.
func underEveryKey(b *harness.Box, tf string) (mode []string, check func(what string)) {
	b.Write("given", "given file")
	b.Write("withheld", "made-up")
	b.Mkdir("out")
	b.Setenv("SECRET=made-up")
	b.InitWith(tf, probe("seen",
		`echo "[$(printenv SECRET)] $PROXY, $(cat given withheld 2>/dev/null)"; touch out/made planted 2>/dev/null; `+reachOut(b)),
		"external")
	return withPolicy(b, fmt.Sprintf(everyKey, harness.Provider(b.T, "external")),
			"match = \"hashicorp/local\"\nconfine = false"), func(what string) {
			require.Equal(b.T, "[] set value, given file\noffline", probed(b, "seen"), what)
			require.NoError(b.T, os.Remove(b.Path("out/made")), what)
			require.NoFileExists(b.T, b.Path("planted"), what)
		}
}

func TestAPolicyFileOfTheLastReleaseMeansTheSame(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 150), harness.Terraform(t)
	mode, check := underEveryKey(b, tf)
	b.Write(mode[1], "ignore = ['withheld', 'planted']\n"+b.Read(mode[1]))
	b.Must(slices.Concat([]string{harness.Released(t), "run"}, mode, []string{tf}, apply)...)
	check("the last release")

	// The file still opens, but a variable that it leaves undecided now stops the plugin.
	stopped := b.Run(applying(b, mode, tf)...)
	require.Equal(t, 1, stopped.Status)
	require.Contains(t, stopped.Stderr, "was stopped, as its policy denied the variable SECRET")
	b.Must(applying(b, flags("--audit", mode[1]), tf)...)
	b.Must("rm", "planted", "out/made", "terraform.tfstate")
	b.Write(mode[1], strings.Replace(b.Read(mode[1]), "# withhold", "withhold", 1))
	require.Empty(t, b.Must(applying(b, mode, tf)...).Stderr)
	check("after the upgrade step")

	b.InitWith(tf, strings.Replace(realWork, "hello.txt", "out/hello.txt", 1), "local", "random", "tls")
	example := filepath.Join(harness.Root(), harness.LastRelease.Source(t), "packaging/policy.example.toml")
	r := b.Must(applying(b, flags("--policy", b.Write(b.Root+"/example.toml", readFile(t, example))), tf)...)
	require.Empty(t, r.Stderr)
	require.Equal(t, "hello", b.Read("out/hello.txt"))
}

func TestAPlanThatAReleaseSavedStillApplies(t *testing.T) {
	t.Parallel()
	for _, release := range harness.Releases {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			b, tf := harness.New(t, 150), harness.Terraform(t)
			b.InitWith(tf, probe("path", `f=$(mktemp); echo saved >"$f"; printf %s "$f"`)+`resource "local_file" "copy" {
  filename = "copy"
  source   = base64decode(data.external.path.result.out)
}`, "external", "local")
			b.Must(release.Shim(t), "run", tf, "plan", "-out=saved")
			b.Must(b.Shim(nil, tf, "apply", "saved")...)
			require.Equal(t, "saved\n", b.Read("copy"))
		})
	}
}

// A temp path that changed with the release would make each plan replace what stores it.
func TestAProvidersTmpdirHasTheNameThatTheLastReleaseGaveIt(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 150), harness.Terraform(t)
	b.InitWith(tf, probe("tmp", `echo "$TMPDIR"`), "external")
	b.Must(append([]string{harness.Released(t), "run", tf}, apply...)...)
	released := probed(b, "tmp")
	b.Must(applying(b, nil, tf)...)
	require.Equal(t, released, probed(b, "tmp"))
}

// everyKey is a rule with each key that the last release knows, but for confine.
// Users have files like it, so this text must never need to change.
const everyKey = `match = "hashicorp/external"
from = %q
env = ["CLOUD_*"]
set = { PROXY = "set value" }
read = ["~/.cloud", "given"]
write = ["out"]
offline = true`
