//go:build linux

package goplugin_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	health "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/launcher/goplugin"
)

// The test binary doubles as a gRPC plugin, and as a host in another sandbox.
func TestMain(m *testing.M) {
	switch {
	case os.Getenv(probeHandshake.MagicCookieKey) != "":
		plugin.Serve(&plugin.ServeConfig{
			HandshakeConfig: probeHandshake, Plugins: probeSet, GRPCServer: plugin.DefaultGRPCServer,
		})
	case os.Getenv("PROBE_HOST") != "":
		cfg := probeConfig(os.Args[0])
		if err := goplugin.Configure(cfg, goplugin.Shim(os.Getenv("PROBE_HOST"))); err != nil {
			panic(err)
		}
		client := plugin.NewClient(cfg)
		conn, err := client.Client()
		if err == nil {
			err = conn.Ping()
		}
		if err == nil && os.Getenv("PROBE_BROKER") != "" {
			_, err = ask(client)
		}
		client.Kill()
		fmt.Println("error:", err)
	default:
		harness.Main(m)
	}
}

var (
	probeHandshake = plugin.HandshakeConfig{ProtocolVersion: 1, MagicCookieKey: "PROBE_COOKIE", MagicCookieValue: "probe"}
	probeSet       = plugin.PluginSet{"probe": probe{}}
)

func probeConfig(path string) *plugin.ClientConfig {
	return &plugin.ClientConfig{
		HandshakeConfig: probeHandshake, Plugins: probeSet, Cmd: exec.Command(path), AutoMTLS: true,
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC}, Logger: hclog.NewNullLogger(),
	}
}

// The plugin serves on the broker's first id, and the host on the second. Both
// borrow gRPC's health service, whose error carries the answer.
const pluginID, hostID = 1, 2

type probe struct{ plugin.NetRPCUnsupportedPlugin }

func (probe) GRPCServer(broker *plugin.GRPCBroker, _ *grpc.Server) error {
	go serve(broker, pluginID, func() string {
		var fs unix.Statfs_t
		_ = unix.Statfs(os.TempDir(), &fs)
		links, _ := net.Interfaces()
		netns, _ := os.Readlink("/proc/self/ns/net")
		file := os.TempDir() + "/made-by-the-plugin"
		err := os.WriteFile(file, nil, 0o600)
		return fmt.Sprintf("%s links=%d %s tmpfs=%t %s %v", call(broker, hostID), len(links), netns,
			fs.Type == unix.TMPFS_MAGIC, file, err)
	})
	return nil
}

func (probe) GRPCClient(_ context.Context, broker *plugin.GRPCBroker, _ *grpc.ClientConn) (any, error) {
	return broker, nil
}

type answerer struct {
	health.UnimplementedHealthServer
	answer func() string
}

func (a answerer) Check(context.Context, *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	return nil, errors.New(a.answer())
}

func serve(broker *plugin.GRPCBroker, id uint32, answer func() string) {
	broker.AcceptAndServe(id, func(opts []grpc.ServerOption) *grpc.Server {
		server := grpc.NewServer(opts...)
		health.RegisterHealthServer(server, answerer{answer: answer})
		return server
	})
}

func call(broker *plugin.GRPCBroker, id uint32) string {
	conn, err := broker.Dial(id)
	if err == nil {
		defer func() { _ = conn.Close() }()
		_, err = health.NewHealthClient(conn).Check(context.Background(), &health.HealthCheckRequest{})
	}
	return strings.TrimPrefix(err.Error(), "rpc error: code = Unknown desc = ")
}

// ask calls the plugin through the broker, which calls the host back through it.
func ask(client *plugin.Client) (string, error) {
	conn, err := client.Client()
	if err != nil {
		return "", err
	}
	raw, err := conn.Dispense("probe")
	if err != nil {
		return "", err
	}
	broker := raw.(*plugin.GRPCBroker)
	go serve(broker, hostID, func() string { return "host-answered" })
	answer := call(broker, pluginID)
	if !strings.HasPrefix(answer, "host-answered ") {
		return "", errors.New(answer)
	}
	return answer, nil
}
