package goplugin_test

import (
	"fmt"
	"log"
	"net/rpc"
	"os"
	"os/exec"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"github.com/plugin-shim/plugin-shim/launcher/goplugin"
)

var greeterHandshake = plugin.HandshakeConfig{
	ProtocolVersion: 1, MagicCookieKey: "GREETER_COOKIE", MagicCookieValue: "hello",
}

// Greeter is a net/rpc plugin.
type Greeter struct{}

func (Greeter) Greet(name string, reply *string) error { *reply = "Hello, " + name; return nil }

func (g Greeter) Server(*plugin.MuxBroker) (any, error)                { return g, nil }
func (Greeter) Client(_ *plugin.MuxBroker, c *rpc.Client) (any, error) { return c, nil }

// This program is its own plugin.
func init() {
	if os.Getenv(greeterHandshake.MagicCookieKey) != "" {
		plugin.Serve(&plugin.ServeConfig{HandshakeConfig: greeterHandshake, Plugins: plugin.PluginSet{"greeter": Greeter{}}})
		os.Exit(0)
	}
}

func ExampleConfigure() {
	cfg := &plugin.ClientConfig{
		HandshakeConfig: greeterHandshake,
		Plugins:         plugin.PluginSet{"greeter": Greeter{}},
		Cmd:             exec.Command(os.Args[0]),
		Logger:          hclog.NewNullLogger(),
	}
	if err := goplugin.Configure(cfg); err != nil {
		log.Fatal(err)
	}
	client := plugin.NewClient(cfg)
	defer client.Kill()

	conn, err := client.Client()
	if err != nil {
		log.Fatal(err)
	}
	greeter, err := conn.Dispense("greeter")
	if err != nil {
		log.Fatal(err)
	}
	var reply string
	if err := greeter.(*rpc.Client).Call("Plugin.Greet", "shim", &reply); err != nil {
		log.Fatal(err)
	}
	fmt.Println(reply)
	// Output: Hello, shim
}
