package variables

import (
	"strings"
	"sync"
)

// ambient has the variables that a machine sets whatever the job is. Nobody set them for a plugin, so withholding
// one is a denial only if a table or a script has its very name.
var ambient = sync.OnceValue(func() []string {
	return strings.Fields(strings.Join([]string{
		// Shells, terminals and desktops.
		`BASH_* ZSH_* LS_COLORS LESS_* TERM_* TMUX_* SUDO_* SSH_* GPG_* NO_COLOR FORCE_COLOR CLICOLOR_* MOTD_SHOWN
		XDG_* DBUS_* DESKTOP_* SESSION_MANAGER WAYLAND_* GNOME_* KDE_* GTK_* GDM_* QT_* VTE_* VSCODE_* WSL_*
		INVOCATION_ID JOURNAL_STREAM SYSTEMD_* MEMORY_PRESSURE_* DEBIAN_FRONTEND DEBUGINFOD_URLS`,
		// Where tools are installed, and how they show their output.
		`LD_LIBRARY_PATH PKG_CONFIG_PATH JAVA_HOME* GOROOT_* ANDROID_* DOTNET_* HOMEBREW_* NVM_* PYENV_* CONDA_*
		VIRTUAL_ENV* NIX_* GIT_ASKPASS GIT_EDITOR GIT_PAGER GIT_TERMINAL_PROMPT GH_PAGER AWS_PAGER AWS_EXECUTION_ENV
		AZURE_EXTENSION_DIR AZURE_HTTP_USER_AGENT CLOUDSDK_PYTHON* CLOUDSDK_ROOT_DIR GOOGLE_CLOUD_SDK_HOME PGDATA PG_*`,
		// GitHub's runners. A job has GITHUB_TOKEN only if its author set that.
		`GITHUB_ACT* GITHUB_API_URL GITHUB_BASE_REF GITHUB_ENV GITHUB_EVENT_* GITHUB_GRAPHQL_URL GITHUB_HEAD_REF
		GITHUB_JOB GITHUB_OUTPUT GITHUB_PATH GITHUB_REF* GITHUB_REPOSITORY* GITHUB_RETENTION_DAYS GITHUB_RUN_*
		GITHUB_SERVER_URL GITHUB_SHA GITHUB_STATE GITHUB_STEP_SUMMARY GITHUB_TRIGGERING_ACTOR GITHUB_WORK*
		RUNNER_* ACTIONS_RUNNER_* AGENT_TOOLSDIRECTORY ACCEPT_EULA`,
		// GitLab's runners.
		`CI_* FF_* GITLAB_CI GITLAB_ENV GITLAB_FEATURES GITLAB_USER_* GIT_DEPTH GIT_STRATEGY DOCKER_TLS_CERTDIR
		DOCKER_DRIVER KUBERNETES_PORT*`,
		// Settings of the host and of shim, which every provider's libraries name.
		`TF_APPEND_USER_AGENT TF_CLI_* TF_DATA_DIR TF_INPUT TF_IN_AUTOMATION TF_PLUGIN_*
		TF_REATTACH_PROVIDERS SHIM_*`,
	}, " "))
})

func isAmbient(name string) bool { return matches(ambient(), name) || IsCertificate(name) }
