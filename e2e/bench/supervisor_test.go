package bench

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// The contestants of these benchmarks, and what each adds to a rule.
const (
	unsupervised, offKey   = `denials = "off"`, "denials = \"off\"\n"
	supervised, stopKey    = "the default policy", "denials = \"stop\"\n"
	connecting, connectKey = "with connect", stopKey + "connect = [\"api.example.test\"]\n"
)

// addRun adds a build of shim under a policy.
func (r *race) addRun(name, shim, policy string, flags ...string) {
	file := r.Write(fmt.Sprintf("%s/%d.toml", r.Root, len(r.names)), policy)
	r.add(name, append(append([]string{shim, "run", "--policy", file}, flags...), "--")...)
}

// addSupervision adds a policy without a supervisor, with one, and with connect, and the last for the other builds.
func (r *race) addSupervision(policy string, flags ...string) {
	r.addRun(unsupervised, harness.Shim(r.T), policy+offKey, flags...)
	r.addRun(supervised, harness.Shim(r.T), policy+stopKey, flags...)
	r.addRun(connecting, harness.Shim(r.T), policy+connectKey, flags...)
	for _, build := range builds(r.T)[1:] {
		r.addRun(build.name+", "+connecting, build.path, policy+connectKey, flags...)
	}
}

func (r *race) runSupervised(title string) {
	r.names = nil
	r.addSupervision(benchPolicy + "read = [\"scripts\"]\n")
	wall := r.time(*rounds)
	wall.print(title+", s", r.names, connecting)
	wall.print("The cost of denials alone, s", []string{unsupervised}, supervised)
}

func BenchmarkDenialsFiles(t *testing.B) {
	planRace(t, harness.NewTerraform(t), 300).runSupervised("Plan of 300 resources under a policy")
}

func BenchmarkDenialsScripts(t *testing.B) {
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.Write("scripts/data.py", "import json, os, sys\nprint(json.dumps({'query': str(json.load(sys.stdin))}))\n")
	b.InitWith(tf, `data "external" "d" {
  count   = 20
  program = ["/usr/bin/python3", "scripts/data.py"]
}`, "external")
	newRace(b, "No changes", tf, "plan").runSupervised("20 Python scripts under a policy")
}

// BenchmarkDenialsOpens times a plugin's program that does nothing but open files that its rule gives.
func BenchmarkDenialsOpens(t *testing.B) {
	b, fake := harness.New(t, 40), harness.Fake(t)
	for i := range 1000 {
		b.Write(fmt.Sprint("files/", i), "")
	}
	opens := harness.Build(t, "opens", "e2e/bench/testdata/opens")
	r := &race{Box: b, argv: map[string][]string{}}
	r.command = []string{fake, "host", "-log", "log", fake, "script", opens + " " + b.Path("files")}
	r.add("bare").addSupervision(fmt.Sprintf("%sread = [\"files\", %q]\n", benchPolicy, opens), "--host", "fake")
	times := samples{}
	interleave(*rounds, r.names, func(name string) {
		b.Must(r.argv[name]...)
		var seconds float64
		_, figure, _ := strings.Cut(b.Read("log"), "seconds:")
		_, err := fmt.Sscan(figure, &seconds)
		require.NoError(t, err, b.Read("log"))
		times.add(name, seconds)
	})
	times.print("20,000 allowed opens, s", r.names, connecting)
}
