package bench

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func localFiles(count int, body string) string {
	return fmt.Sprintf(`resource "local_file" "f" {
  count    = %d
  filename = "out/${count.index}.txt"
  content  = "x"
%s}
`, count, body)
}

// race is a command, timed bare, under each build of shim and in other ways.
type race struct {
	*harness.Box
	command []string
	want    string // in its output
	names   []string
	argv    map[string][]string
	reset   func()
}

func newRace(b *harness.Box, want string, command ...string) *race {
	r := &race{Box: b, command: command, want: want, argv: map[string][]string{}, reset: func() {}}
	r.add("bare")
	for _, build := range builds(b.T) {
		r.add(build.name, build.path, "run", "--")
	}
	return r
}

// addPolicy adds each build under benchPolicy.
func (r *race) addPolicy() *race {
	policy := r.Write("policy.toml", benchPolicy+stopKey)
	for _, build := range builds(r.T) {
		r.add(withPolicy(build.name), build.path, "run", "--policy", policy, "--")
	}
	return r
}

func (r *race) add(name string, prefix ...string) *race {
	r.names, r.argv[name] = append(r.names, name), slices.Concat(prefix, r.command)
	return r
}

// time returns the seconds that each contestant took in each round.
func (r *race) time(rounds int) samples {
	wall := samples{}
	interleave(rounds, r.names, func(name string) {
		r.reset()
		start := time.Now()
		out := r.Must(r.argv[name]...).Stdout
		wall.add(name, time.Since(start).Seconds())
		require.Contains(r.T, out, r.want)
	})
	return wall
}

func (r *race) run(title string, rounds int) samples {
	wall := r.time(rounds)
	wall.print(title+", s", r.names, thisBuild)
	if slices.Contains(r.names, withPolicy(thisBuild)) {
		wall.print("The same policy on each build, s", policyNames(r.T), withPolicy(thisBuild))
	}
	return wall
}

func planRace(t *testing.B, host string, count int) *race {
	b := harness.New(t, 40)
	b.InitWith(host, localFiles(count, ""), "local")
	return newRace(b, fmt.Sprint(count, " to add"), host, "plan")
}

// quiet is what anyone can export to get the same logging as under shim.
var quiet = []string{
	"env", "TF_LOG_SDK=off", "TF_LOG_SDK_PROTO=off", "TF_LOG_SDK_FRAMEWORK=off",
	"TF_LOG_SDK_HELPER_SCHEMA=off", "TF_LOG_SDK_MUX=off", "TF_LOG_PROVIDER_LOCAL=off",
}

const benchPolicy = "version = 1\n[[plugin]]\nmatch = \"*\"\nwrite = [\"out\"]\n"

func BenchmarkPlanLarge(t *testing.B) {
	r := planRace(t, harness.NewTerraform(t), 300)
	r.add("bare, variables exported", quiet...).addPolicy()
	r.run("Terraform 1.15.5, plan of 300 resources", *rounds)
}

// In an apply under a policy, the wrapper reads the calls.
func BenchmarkApplyLarge(t *testing.B) {
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.InitWith(tf, localFiles(300, ""), "local")
	r := newRace(b, "300 added", tf, "apply", "-auto-approve").addPolicy()
	r.names = policyNames(t)
	r.reset = func() { b.Must("sh", "-c", "rm -rf out terraform.tfstate* && mkdir out") }
	r.time(*rounds).print("Terraform 1.15.5, apply of 300 resources, s", r.names, withPolicy(thisBuild))
}

func BenchmarkPlanOpenTofu(t *testing.B) {
	planRace(t, harness.OpenTofu(t), 300).run("OpenTofu 1.11.5, plan of 300 resources", *rounds)
}

func BenchmarkPlanNested(t *testing.B) {
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.InitSDK(tf, "framework", `resource "sdk_rules" "r" {
  dynamic "rule" {
    for_each = range(1000)
    content {
      name   = "rule-${rule.value}"
      port   = rule.value
      action = "allow"
    }
  }
}`)
	r := newRace(b, "1 to add", tf, "plan")
	r.add("bare, variables exported", append(slices.Clone(quiet), "TF_LOG_PROVIDER_SDK=off")...)
	r.run("One framework resource with 1,000 nested blocks", *rounds)
}

func BenchmarkPlanSmall(t *testing.B) {
	r := planRace(t, harness.NewTerraform(t), 1).addPolicy()
	r.run("One resource", 3**rounds)
	for i := range 5000 {
		r.Env = append(r.Env, fmt.Sprintf("SERVICE_%d_PORT=tcp://192.0.2.1:%[1]d", i))
	}
	r.run("One resource, 5,000 variables", 3**rounds)
}

func BenchmarkPlanTraced(t *testing.B) {
	r := planRace(t, harness.NewTerraform(t), 300)
	r.Setenv("TF_LOG=trace", "TF_LOG_PATH=trace.log")
	r.reset = func() { _ = os.Remove(r.Path("trace.log")) }
	r.run("300 resources with TF_LOG=trace to a file", *rounds)
}

// The resources are Terraform's own, so that no provider's logging is saved.
func BenchmarkProvisioners(t *testing.B) {
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.Init(tf, `resource "terraform_data" "d" {
  count = 200
  provisioner "local-exec" { command = "true" }
}`)
	r := newRace(b, "200 added", tf, "apply", "-auto-approve")
	r.reset = func() { _ = os.Remove(b.Path("terraform.tfstate")) }
	r.run("200 local-exec provisioners", *rounds)
}
