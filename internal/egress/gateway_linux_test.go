package egress

import (
	"io"
	"net/http"
	"testing"

	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestGuestCanUseAPortAgain(t *testing.T) {
	const firstPort, ports = 40000, 8
	g, dial := linkedGateway(t, apiService, rules.Grant{API: http.NotFoundHandler()}, func(guest *stack.Stack) {
		if err := guest.SetPortRange(firstPort, firstPort+ports-1); err != nil {
			t.Fatal(err)
		}
	})
	for range ports + 1 {
		conn := dial()
		testkit.Must(io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n"))(t)
		testkit.Contains(t, string(testkit.Must(io.ReadAll(conn))(t)), "404") // the gateway has closed first
		conn.Close()
		testkit.Eventually(t, "the gateway forgets the connection", func() bool { return len(g.stack.RegisteredEndpoints()) == 0 })
	}
}
