package compat

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestADraftOfEachRealHostWorksInAnotherCheckout(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) { // a host that loses CHECKPOINT_DISABLE tries to call home
		return
	}
	for _, host := range realHosts {
		if host.program == terraform115 || host.program == terragrunt { // other tests have these
			continue
		}
		t.Run(host.String(), func(t *testing.T) {
			t.Parallel()
			draft := harness.NewAs(t, harness.Unprivileged(), shortTmp).Path("policy.toml")
			for _, flag := range []string{"--audit", "--policy"} {
				b := harness.NewAs(t, harness.Unprivileged(), longTmp)
				j := host.prepare(b, host.program)
				if host.program == packer { // a private TMPDIR can't pass a file on
					j = packerWrites(b)
				}
				r := b.Run(b.Shim([]string{"--log=error", flag, draft}, j.argv...)...)
				require.Empty(t, r.Stderr)
				j.check(r)
				require.NotContains(t, b.Read(draft), "/tmp")
			}
		})
	}
}

func packerWrites(b *harness.Box) job {
	b.Write("build.pkr.hcl", `
source "null" "nothing" { communicator = "none" }
build {
  sources = ["source.null.nothing"]
  provisioner "shell-local" { inline = ["printf hello >hello.txt"] }
}
`)
	return job{argv: []string{packer.path(b.T), "build", "-color=false", "build.pkr.hcl"}, check: checkHello(b)}
}

// terragruntTree has units that read a file at its top, and write one in their own directories. Each unit is given
// with the source of its module, which sets how deep in Terragrunt's cache the host runs.
func terragruntTree(t *testing.T, units map[string]string) *harness.Box {
	b := harness.NewAs(t, harness.Unprivileged(), shortTmp)
	b.Write("root.hcl", `inputs = { top = get_parent_terragrunt_dir(), unit = get_terragrunt_dir() }`)
	b.Write("shared/greeting", "hello")
	b.Write("modules/m/main.tf", requireProviders("local")+`
variable "top" {}
variable "unit" {}
data "local_file" "greeting" { filename = "${var.top}/shared/greeting" }
resource "local_file" "copy" {
  for_each = toset(["${var.unit}/out/hello.txt", "cached/hello.txt"])
  filename = each.key
  content  = data.local_file.greeting.content
}
`)
	for unit, source := range units {
		b.Write(unit+"/terragrunt.hcl", `include "root" { path = find_in_parent_folders("root.hcl") }
terraform { source = "`+source+`" }`)
	}
	useMirror(b, harness.Provider(t, "local"), "")
	b.Setenv("PATH="+openTofu.dir(t)+":/usr/bin:/bin", "TG_TF_PATH=tofu", "TG_NO_COLOR=true", "TG_NON_INTERACTIVE=true")
	return b
}

func TestADraftOfATerragruntTreeWorksForDeeperUnitsInAnotherCheckout(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"run", "link"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			draft := harness.NewAs(t, harness.Unprivileged(), shortTmp).Path("policy.toml")
			apply := func(setting string, units map[string]string) {
				b := terragruntTree(t, units)
				b.Setenv(setting + "=" + draft)
				argv := []string{terragrunt.path(t), "run", "--all", "apply"}
				if way == "link" {
					links := linkDir(b, openTofu, terragrunt)
					argv[0] = links + "/terragrunt" // or a stop could not hold back its other units
					b.Setenv("PATH=" + links + ":" + openTofu.dir(t) + ":" + terragrunt.dir(t) + ":/usr/bin:/bin")
				} else {
					argv = b.Shim(nil, argv...)
				}
				b.Must(argv...)
				for unit := range units {
					require.Equal(t, "hello", b.Read(unit+"/out/hello.txt"))
				}
				require.Contains(t, b.Read(draft), `[[plugin]]
match = "hashicorp/local"
read = ["${repo.root}/shared/greeting"]
create = ["${terragrunt.dir}/out", "cached"]
connect = []
`)
			}
			apply("SHIM_AUDIT", map[string]string{"a": "../modules/m", "b": "../modules/m"})
			apply("SHIM_POLICY", map[string]string{"c": "../modules/m", "prod/eu/d": "../../../modules//m"})
		})
	}
}
