package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// setupTerraform has the shape of the script that hashicorp/setup-terraform puts
// on PATH: Node.js runs terraform-bin with pipes, and takes status 2 for success.
const setupTerraform = `#!/usr/bin/env node
const child = require('child_process').spawn(process.env.TERRAFORM_CLI_PATH + '/terraform-bin', process.argv.slice(2));
child.stdout.pipe(process.stdout);
child.stderr.pipe(process.stderr);
child.on('close', status => { process.exitCode = status === 0 || status === 2 ? 0 : 1; });
`

func installSetupTerraform(b *harness.Box, tf string) (dir string) {
	dir = filepath.Dir(b.Write(b.Root+"/runner/terraform", setupTerraform))
	b.Must("cp", tf, dir+"/terraform-bin")
	b.Must("cp", "-L", harness.Need(b.T, "node"), dir+"/node") // another user may not reach the machine's
	b.Setenv("TERRAFORM_CLI_PATH=" + dir)
	return dir
}

// launchers each install Terraform, and return the directory for PATH and the
// command's name. mise is the real one; the others have the real ones' shape.
var launchers = map[string]func(b *harness.Box, tf string) (dir, name string){
	"tfenv": func(b *harness.Box, tf string) (string, string) {
		symlink(b, tf, "tfenv/versions/1.15.5/terraform")
		b.Write("tfenv/version", "1.15.5\n")
		b.Write("tfenv/libexec/tfenv-version-name", "#!/usr/bin/env bash\ncat \"$TFENV_ROOT/version\" | tr -d '\\r'\n")
		return filepath.Dir(b.Write("tfenv/bin/terraform", `#!/usr/bin/env bash
export TFENV_ROOT=$(cd "${0%/*}/.." && pwd)
exec "$TFENV_ROOT/versions/$("$TFENV_ROOT/libexec/tfenv-version-name")/terraform" "$@"`)), "terraform"
	},
	"asdf": func(b *harness.Box, tf string) (string, string) {
		asdf := b.Script("asdf/bin/asdf", `shift 2; exec `+tf+` "$@"`)
		return filepath.Dir(b.Script("asdf/shims/terraform", "exec "+asdf+` exec terraform "$@"`)), "terraform"
	},
	"tenv": func(b *harness.Box, tf string) (string, string) {
		b.Setenv("FAKE_MANAGER=" + b.Script("tenv/tenv", tf+` "$@"`))
		return filepath.Dir(b.Write("tenv/terraform", readFile(b.T, harness.Fake(b.T)))), "terraform"
	},
	"mise": func(b *harness.Box, tf string) (string, string) {
		mise := harness.Tool(b.T, "mise=2026.4.3") + "/bin/mise"
		b.Setenv("MISE_OFFLINE=1", "MISE_DISABLE_BACKENDS=asdf,vfox", "PATH="+filepath.Dir(mise)+":/usr/bin:/bin")
		b.Write(b.Root+"/home/.config/mise/config.toml", "[tools]\nterraform = \"1.15.5\"\n")
		b.Must(mise, "link", "terraform@1.15.5", filepath.Join(symlink(b, tf, "installed/bin/terraform"), "../.."))
		b.Must(mise, "reshim")
		return b.Root + "/home/.local/share/mise/shims", "terraform"
	},
	"setup-terraform": func(b *harness.Box, tf string) (string, string) {
		return installSetupTerraform(b, tf), "terraform"
	},
	"nixpkgs' withPlugins": func(b *harness.Box, tf string) (string, string) {
		b.Must("cp", tf, b.Mkdir("nix")+"/.terraform-wrapped")
		return filepath.Dir(b.Write("nix/terraform", "#!/bin/bash -e\nexport NIX_TERRAFORM_PLUGIN_DIR=/none\n"+
			"exec -a \"$0\" "+b.Path("nix/.terraform-wrapped")+` "$@"`)), "terraform"
	},
	"Atlantis": func(b *harness.Box, tf string) (string, string) {
		b.Must("cp", tf, b.Mkdir("atlantis")+"/terraform1.5.7")
		return b.Path("atlantis"), "terraform1.5.7"
	},
}

const relayed = `the plugin has ended: .*spliced=[1-9]`

func TestTheREADMEsExampleIsWrappedThroughEachLauncher(t *testing.T) {
	t.Parallel()
	for title, install := range launchers {
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			b, tf := harness.NewAs(t, harness.Unprivileged(), 150), harness.NewTerraform(t)
			b.Init(tf, harness.LocalFile, harness.LocalProvider(t))
			dir, name := install(b, tf)
			b.Setenv("PATH=" + dir + ":/usr/bin:/bin")
			require.Contains(t, b.Run("env", name, "validate", "-no-color").Text(), "Unrecognized remote plugin message")

			links := filepath.Dir(symlink(b, harness.Shim(t), "links/"+name))
			for _, argv := range [][]string{
				b.Shim(nil, name, "validate"), {"env", "PATH=" + links + ":" + dir + ":/usr/bin:/bin", name, "validate"},
			} {
				r := b.Must(argv...)
				require.Contains(t, r.Stdout, "Success!")
				require.Empty(t, r.Stderr)
				require.Regexp(t, relayed, b.Must(append([]string{"env", "TF_LOG=debug", "SHIM_LOG=debug"}, argv...)...).Stderr)
				b.RequireCleanTmp()
			}
		})
	}
}

func TestFollowWrapsBelowMake(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	b.Write("Makefile", "all:\n\tcd . && "+terraform(b, harness.LocalFile)+" validate\n")
	b.Setenv("TF_LOG=debug", "SHIM_LOG=debug")
	require.NotRegexp(t, relayed, b.Must(b.Shim(nil, harness.Need(t, "make"))...).Stderr)
	require.Regexp(t, relayed, b.Must(b.Shim(flags("--follow"), harness.Need(t, "make"))...).Stderr)
}

func TestTerragruntReachesAWrapperThroughAnyName(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 150), harness.NewTerraform(t)
	b.Must("cp", tf, b.Mkdir(b.Root+"/bin")+"/terraform1.5.7")
	b.Setenv("PATH=" + b.Root + "/bin:/usr/bin:/bin")
	b.Write("main.tf", harness.LocalFile)
	b.Write("terragrunt.hcl", "")
	wrapper, calls := counting(b, b.Root+"/wrapper")
	for _, host := range []string{"terraform1.5.7", b.Script(b.Root+"/script", tf+` "$@"`)} {
		b.Must(b.Shim(flags("--wrapper", wrapper), forTerragrunt(b, host, "local"), "validate")...)
		require.NotZero(t, calls(), host)
	}
}

func TestPortsThatAUserSetsMakeNoPlugin(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 150), harness.NewTerraform(t)
	b.Write("main.tf", harness.Require("external")+probe("o", reachOut(b)))
	b.Write("terragrunt.hcl", `terraform {
  extra_arguments "ports" {
    commands = ["init", "apply", "output"]
    env_vars = { PLUGIN_MIN_PORT = "10000", PLUGIN_MAX_PORT = "25000" }
  }
}`)
	for _, host := range []string{tf, b.Script(b.Root+"/script", tf+` "$@"`)} {
		terragrunt := forTerragrunt(b, host, "external")
		for want, mode := range map[string][]string{"online\n": nil, "offline\n": flags("--offline=hashicorp/external")} {
			b.Must(applying(b, mode, terragrunt)...)
			require.Equal(t, want, b.Must(b.Shim(mode, terragrunt, "output", "-raw", "o")...).Stdout)
		}
	}
}

func TestALinkedHostMayRunItselfAgain(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 150), harness.NewTerraform(t)
	b.Init(tf, `resource "terraform_data" "d" {
  provisioner "local-exec" {
    command = "[ -n \"$AGAIN\" ] || AGAIN=1 terraform apply -auto-approve -lock=false; echo >>runs"
  }
}`)
	for _, real := range []string{filepath.Dir(tf), filepath.Dir(b.Script("manager/terraform", "exec "+tf+` "$@"`))} {
		b.Setenv("PATH=" + strings.Join([]string{b.Path("links"), real, "/usr/bin", "/bin"}, ":"))
		b.Must("sh", "-c", fmt.Sprintf("rm -f runs terraform.tfstate; mkdir -p links; ln -sf %s links/terraform",
			harness.Shim(t)))
		b.Must("env", "terraform", "apply", "-auto-approve", "-lock=false")
		require.Equal(t, "\n\n", b.Read("runs"))
	}
}

func TestNoWrapSaysWhatItDrops(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	b.Setenv("SHIM_NO_WRAP=1", "TF_PLUGIN_WRAPPER=env")
	require.Contains(t, b.Run(b.Shim(nil, "true")...).Stderr, "TF_PLUGIN_WRAPPER would not be used")
	b.Setenv("TF_PLUGIN_WRAPPER=")
	require.Contains(t, b.Must(b.Shim(flags("--report", "--no-wrap"), "true")...).Stderr, "there will be no report")
}

func TestAPluginsOwnRunSeesNoInternalSettings(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	plugin := b.Script("plugin",
		fmt.Sprintf("env >env; %s run true; echo $? >status; exec %s", harness.Shim(t), harness.Fake(t)))
	b.Must(fakeHost(b, flags("--wrapper=env", "--transport=path", "--tmpfs"), plugin)...)
	require.Equal(t, "0\n", b.Read("status"))
	require.NotRegexp(t, "(?m)^SHIM_(TRANSPORT|SHARED_TMP|INTERNAL_SETTINGS)|WRAPPER", b.Read("env"))
	b.Must(fakeHost(b, flags("--wrapper=env", "--transport=path"), plugin)...)
	require.NotContains(t, b.Read("env"), "SHIM_")
}

func TestATaskRunnerThatSetsAPortStartsNoPlugin(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	const runner = `require('child_process').execSync('echo value', {stdio: 'inherit', env: {PLUGIN_MIN_PORT: '10000'}})`
	require.Equal(t, "value\n", b.Must(b.Shim(flags("--follow"), harness.Need(t, "node"), "-e", runner)...).Stdout)
}
