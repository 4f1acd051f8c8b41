package gateway

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/state/seal"
)

const (
	idPrefix = "microvm-"
	// While the database is down, a gateway may ask its workers searchCalls times a second for a MicroVM that it does not know.
	searchCalls, searchBurst = 5000, 20_000
)

// endpointNames makes a host name by encrypting an id. So no gateway needs an index of them, and no caller can tell the id.
type endpointNames struct {
	cipher cipher.Block
	suffix string
}

func newEndpointNames(key seal.Key, domain string) endpointNames {
	block, _ := aes.NewCipher(key[:]) // fails only for a key of another size
	return endpointNames{block, "." + domain}
}

func (n endpointNames) hostOf(id string) string {
	label := uuid.MustParse(strings.TrimPrefix(id, idPrefix))
	n.cipher.Encrypt(label[:], label[:])
	return label.String() + n.suffix
}

func (n endpointNames) idOf(host string) (id string, ok bool) {
	label, err := uuid.Parse(strings.TrimSuffix(host, n.suffix))
	n.cipher.Decrypt(label[:], label[:])
	return idPrefix + label.String(), err == nil && label.Version() == 4 && label.Variant() == uuid.RFC4122
}

// AtHost returns the MicroVM whose endpoint that is, or nil.
func (g *Gateway) AtHost(host string) (*engine.Handle, error) {
	id, ok := g.names.idOf(host)
	if !ok {
		return nil, nil
	}
	vm, err := g.Peek(id)
	if vm == nil || vm.Endpoint != host {
		return nil, err
	}
	return vm, nil
}

// WithPreview is [ingress.PreviewOptions.Find]. It always asks the database, since the link may have been revoked.
func (g *Gateway) WithPreview(linkID string) (*engine.Handle, error) {
	return handleOf(g.found(g.microVMs.WithPreview(g.ctx, linkID)))
}

// ticketOf is [protocol.Offer.Ticket].
func (g *Gateway) ticketOf(row rows.Row) []byte {
	plain, _ := json.Marshal(row) // a plain struct
	return g.secrets.Seal.Seal(plain, ticketContext(row.ID, row.Worker))
}

func ticketContext(id, worker string) string { return "ticket " + id + " " + worker }

// relocate is for an outage of the database. It reports whether a worker has the MicroVM in a later epoch than this gateway knew of.
func (vm *microVM) relocate(ctx context.Context) bool {
	known := vm.current()
	if !known.Status.State.IsLive() {
		return false
	}
	row := vm.g.search(ctx, vm.ID, known.Epoch)
	if row != nil {
		row.Revision = known.Revision // the database's is higher, so this can never be stored
		vm.set(*row)
	}
	return row != nil
}

// search finds a running MicroVM without the database, in a later epoch than the given one, or returns nil.
func (g *Gateway) search(ctx context.Context, id string, afterEpoch int64) *rows.Row {
	workers := g.members.view.Load().byID
	if !g.searches.AllowN(time.Now(), len(workers)) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*quickTimeout)
	defer cancel()
	found := make(chan *rows.Row, len(workers))
	for _, m := range workers {
		go func() { found <- g.locateOn(ctx, m, id) }()
	}
	for range workers {
		if row := <-found; row != nil && row.Epoch > afterEpoch {
			return row
		}
	}
	return nil
}

// locateOn returns the row as the MicroVM's offer had it, with the worker's report. The database's own is newer.
func (g *Gateway) locateOn(ctx context.Context, m *member, id string) *rows.Row {
	answer, err := ask(ctx, m, protocol.Locate, protocol.Whose{ID: id})
	if err != nil || answer.Report == nil || m.info().Lost {
		return nil
	}
	row := rows.Row{Revision: -1}
	plain, err := g.secrets.Seal.Open(answer.Ticket, ticketContext(id, m.id))
	if err != nil || json.Unmarshal(plain, &row) != nil {
		return nil
	}
	if row.Revocable = false; row.Apply(m.id, *answer.Report) != nil || row.Worker == "" {
		return nil
	}
	return &row
}
