package compat

import (
	"path/filepath"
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

// terragruntTree has two units that read a file at its top, and write one in their own directories.
func terragruntTree(t *testing.T, dir string) *harness.Box {
	b := harness.NewAs(t, harness.Unprivileged(), shortTmp)
	b.Dir = b.Mkdir(dir)
	b.Write("root.hcl", `inputs = { top = get_parent_terragrunt_dir(), unit = get_terragrunt_dir() }`)
	b.Write("shared/greeting", "hello")
	b.Write("module/main.tf", requireProviders("local")+`
variable "top" {}
variable "unit" {}
data "local_file" "greeting" { filename = "${var.top}/shared/greeting" }
resource "local_file" "copy" {
  for_each = toset(["${var.unit}/out/hello.txt", "cached/hello.txt"])
  filename = each.key
  content  = data.local_file.greeting.content
}
`)
	for _, unit := range []string{"a", "b"} {
		b.Write(unit+"/terragrunt.hcl", "include \"root\" { path = find_in_parent_folders(\"root.hcl\") }\nterraform { source = \"../module\" }\n")
	}
	useMirror(b, harness.Provider(t, "local"), "")
	b.Setenv("PATH="+openTofu.dir(t)+":/usr/bin:/bin", "TG_TF_PATH=tofu", "TG_NO_COLOR=true", "TG_NON_INTERACTIVE=true")
	return b
}

func TestADraftOfATerragruntTreeWorksInAnotherCheckout(t *testing.T) {
	t.Parallel()
	for way, drafted := range map[string]string{
		"run":  "read = [\"$PWD/shared/greeting\"]\ncreate = [\"$PWD/a/out\", \"$PWD/b/out\", \"cached\"]\n",
		"link": "read = [\"$PWD/../../../../shared/greeting\"]\ncreate = [\"$PWD/../../../out\", \"cached\"]\n",
	} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			draft := harness.NewAs(t, harness.Unprivileged(), shortTmp).Path("policy.toml")
			for _, setting := range []string{"SHIM_AUDIT", "SHIM_POLICY"} {
				b := terragruntTree(t, filepath.Join(setting, "tree"))
				b.Setenv(setting + "=" + draft)
				argv := []string{terragrunt.path(t), "run", "--all", "apply"}
				if way == "link" {
					b.Setenv("PATH=" + linkDir(b, openTofu) + ":" + openTofu.dir(t) + ":/usr/bin:/bin")
				} else {
					argv = b.Shim(nil, argv...)
				}
				b.Must(argv...)
				require.Equal(t, "hellohello", b.Read("a/out/hello.txt")+b.Read("b/out/hello.txt"))
				require.Contains(t, b.Read(draft), "[[plugin]]\nmatch = \"hashicorp/local\"\n"+drafted+"connect = []\n")
			}
		})
	}
}
