package hosts

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhichCommandsPrintData(t *testing.T) {
	for line, want := range map[string]bool{
		"terraform show -json plan": true, "terraform -chdir=a output -raw name": true, "tofu state pull": true,
		"terraform plan -json": true, "terraform validate --json=true": true, "tflint --format=sarif": true,
		"tflint -f json": true, "packer -machine-readable build .": true, "terragrunt run --all -- show": true,
		"terraform": false, "terraform plan -out show": false, "terraform apply output": false, "show plan": false,
		"terraform plan -json=false": false, "terraform plan -var-file=a.json": false, "terragrunt run --all apply": false,
	} {
		assert.Equal(t, want, PrintsData(strings.Fields(line), nil), line)
	}
	env := []string{"TF_CLI_ARGS_plan=-no-color -json"}
	assert.True(t, PrintsData([]string{"terraform", "plan"}, env))
	assert.False(t, PrintsData([]string{"terraform", "apply"}, env))
}
