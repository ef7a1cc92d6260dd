package bench

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// BenchmarkAWS plans with the real provider against moto. Those plans are long, so it takes fewer rounds.
func BenchmarkAWS(t *testing.B) {
	if harness.InOwnNetwork(t) {
		return
	}
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	harness.StartAWS(t).Init(b, tf, "api.example.test", harness.AWSResources(41))
	r := newRace(b, "41 to add", tf, "plan")
	const rule, stop = "version = 1\n[[plugin]]\nmatch = \"hashicorp/aws\"\nenv = [\"AWS_*\"]\n", "denials = \"stop\"\n"
	const watched, gated, tuned = "stop", "stop and connect", "stop and GOGC=400"
	r.addRun(withPolicy(lastRelease), harness.Released(t), rule)
	r.addRun(watched, harness.Shim(t), rule+stop, "--report-file", watched)
	r.addRun(gated, harness.Shim(t), rule+stop+`connect = ["api.example.test"]`, "--report-file", gated)
	r.addRun(tuned, harness.Shim(t), rule+stop+`set = { GOGC = "400" }`, "--report-file", tuned)
	wall := r.run("The AWS provider against moto, plan of 41 resources", *rounds/3+1)
	wall.print("The cost of denials, s", []string{withPolicy(lastRelease)}, watched)
	wall.print("The cost of connect, s", []string{watched}, gated)
	wall.print("The gain from GOGC=400 for the provider, s", []string{watched}, tuned)
	for _, name := range []string{watched, tuned} {
		var report struct {
			Plugins []struct {
				Memory int `json:"peak_memory_bytes"`
			}
		}
		require.NoError(t, json.Unmarshal([]byte(b.Read(name)), &report))
		fmt.Printf("  The provider's peak memory in the last round with %s: %d MiB\n", name, report.Plugins[0].Memory>>20)
	}
}

// addRun adds a build of shim under a policy.
func (r *race) addRun(name, shim, policy string, flags ...string) {
	file := r.Write(r.Root+"/"+strings.ReplaceAll(name, " ", "-")+".toml", policy)
	r.add(name, append([]string{shim, "run", "--policy", file}, flags...)...)
}

func BenchmarkDenialsFiles(t *testing.B) {
	planRace(t, harness.NewTerraform(t), 300).runWatched("Plan of 300 resources")
}

func BenchmarkDenialsScripts(t *testing.B) {
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.Write("scripts/data.py", "import json, os, sys\nprint(json.dumps({'query': str(json.load(sys.stdin))}))\n")
	b.InitWith(tf, fmt.Sprintf("data \"external\" \"d\" {\n count = 20\n program = [%q, \"scripts/data.py\"]\n}\n", "/usr/bin/python3"), "external")
	newRace(b, "No changes", tf, "plan").runWatched("20 Python scripts")
}

// runWatched races a policy with denials against the same one, without the key, on the last release.
func (r *race) runWatched(title string) {
	const policy = benchPolicy + "read = [\"scripts\"]\n"
	r.names = nil
	r.addRun(withPolicy(lastRelease), harness.Released(r.T), policy)
	r.addRun(thisBuild, harness.Shim(r.T), policy+`denials = "stop"`)
	r.run(title+` with denials = "stop"`, *rounds)
}
