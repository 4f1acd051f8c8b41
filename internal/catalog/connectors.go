package catalog

import (
	"cmp"
	"context"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// Connector is a VPC egress connector. It is only a record: there is no VPC here.
type Connector struct {
	ARN    string            `json:"arn"`
	ID     string            `json:"id"`
	Name   string            `json:"name"`
	Region string            `json:"region"`
	Tags   map[string]string `json:"tags"`
	// Versions are oldest first, and numbered from 1.
	Versions []ConnectorVersion `json:"versions"`
	// UnchangedAt is when an update last asked for what was there already.
	UnchangedAt time.Time `json:"unchangedAt"`
	DeletedAt   time.Time `json:"deletedAt"`
}

// ConnectorVersion is one configuration of a connector.
type ConnectorVersion struct {
	ConnectorSettings
	CreatedAt time.Time `json:"createdAt"`
}

// ConnectorSettings are a stored format.
type ConnectorSettings struct {
	Configuration *struct {
		VPC struct {
			SubnetIDs        []string `json:"SubnetIds,omitzero"`
			SecurityGroupIDs []string `json:"SecurityGroupIds,omitzero"`
			Protocol         string   `json:"NetworkProtocol"`
			ComputeTypes     []string `json:"AssociatedComputeResourceTypes"`
		} `json:"VpcEgressConfiguration"`
	} `json:"Configuration"`
	OperatorRole string `json:"OperatorRole"`
}

// check asks for the members that AWS requires, though its model does not.
func (s ConnectorSettings) check() error {
	switch vpc := s.Configuration.VPC; {
	case s.OperatorRole == "":
		return fault.Invalid.Errorf("NetworkConnectorOperatorRole is required for VPC_EGRESS connector type")
	case len(vpc.SubnetIDs) == 0:
		return fault.Invalid.Errorf("SubnetIds is a required field")
	case vpc.Protocol == "":
		return fault.Invalid.Errorf("NetworkProtocol is a required field")
	case len(vpc.ComputeTypes) == 0:
		return fault.Invalid.Errorf("AssociatedComputeResourceTypes is a required field")
	}
	return nil
}

func (c Connector) Latest() ConnectorVersion { return c.Versions[len(c.Versions)-1] }

// State follows from the connector's age.
func (c Connector) State() State {
	switch {
	case !c.DeletedAt.IsZero():
		return Deleting
	case time.Since(c.Versions[0].CreatedAt) < minPassingTime:
		return Pending
	default:
		return Active
	}
}

// Updating reports whether a change is under way.
func (c Connector) Updating() bool {
	return len(c.Versions) > 1 && time.Since(c.Latest().CreatedAt) < minPassingTime
}

// LastModified is the time of the last call that changed it, or tried to.
func (c Connector) LastModified() time.Time {
	return slices.MaxFunc([]time.Time{c.Latest().CreatedAt, c.UnchangedAt, c.DeletedAt}, time.Time.Compare)
}

func (w *writer) putConnector(connector Connector, alsoLocked func()) error {
	return put(w, ConnectorKind, w.c.connectorTable, w.c.connectors, connector.ARN, connector, alsoLocked)
}

// Connectors returns a region's connectors, in no order.
func (c *Catalog) Connectors(region string) []Connector {
	c.mu.Lock()
	defer c.mu.Unlock()
	var found []Connector
	for _, connector := range c.connectors {
		gone := connector.State() == Deleting && time.Since(connector.DeletedAt) >= minPassingTime
		if !gone && connector.Region == region {
			found = append(found, connector)
		}
	}
	return found
}

// Connector finds one by its id, name or ARN. An ARN that ends in a version gives the connector as it was then.
func (c *Catalog) Connector(region, identifier string) (Connector, error) {
	plain, number := identifier, 0
	colon := strings.LastIndexByte(identifier, ':')
	if n, _ := strconv.Atoi(identifier[colon+1:]); n > 0 && strings.Count(identifier, ":") == 7 {
		plain, number = identifier[:colon], n
	}
	connector, err := c.findConnector(region, plain)
	if err == nil && number > len(connector.Versions) {
		return Connector{}, fault.NotFound.Errorf("Network connector not found: %s", identifier)
	}
	if err == nil && number > 0 {
		connector.Versions = connector.Versions[:number]
	}
	return connector, err
}

func connectorARN(region, id string) string {
	return arn.ARN{Region: region, Account: arn.LocalAccount, Kind: arn.KindConnector, Name: id}.String()
}

func (c *Catalog) findConnector(region, identifier string) (Connector, error) {
	for _, connector := range c.Connectors(region) {
		if identifier == connector.ID || identifier == connector.Name || identifier == connector.ARN {
			return connector, nil
		}
	}
	if !strings.HasPrefix(identifier, "arn:") {
		identifier = connectorARN(region, identifier)
	}
	return Connector{}, fault.NotFound.Errorf("Network connector not found: %s", identifier)
}

var connectorName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`) })

// CreateConnector adds a connector. Its settings must have a Configuration.
func (c *Catalog) CreateConnector(ctx context.Context, region, name string, settings ConnectorSettings, tags map[string]string) (Connector, error) {
	if !connectorName().MatchString(name) { // the model also lets an ARN through
		return Connector{}, fault.Invalid.Errorf("Name must be 1 to 64 letters, digits, hyphens or underscores")
	}
	if err := cmp.Or(settings.check(), checkTags(tags)); err != nil {
		return Connector{}, err
	}
	return write(ctx, c, func(w *writer) (Connector, error) {
		if _, err := c.findConnector(region, name); err == nil {
			return Connector{}, fault.Conflict.Errorf("A network connector with name '%s' already exists in this account", name)
		}
		id := "nc-" + uuid.NewString()
		connector := Connector{
			ARN: connectorARN(region, id), ID: id, Name: name, Region: region, Tags: tags,
			Versions: []ConnectorVersion{{settings, time.Now()}},
		}
		return connector, w.putConnector(connector, nil)
	})
}

// UpdateConnector replaces the settings that are given.
func (c *Catalog) UpdateConnector(ctx context.Context, region, identifier string, settings ConnectorSettings) (Connector, error) {
	return write(ctx, c, func(w *writer) (Connector, error) { return w.updateConnector(region, identifier, settings) })
}

func (w *writer) updateConnector(region, identifier string, settings ConnectorSettings) (Connector, error) {
	connector, err := w.c.findConnector(region, identifier)
	if err != nil {
		return connector, err
	}
	if state := string(connector.State()); connector.State() != Active {
		return connector, fault.Conflict.Errorf("Network connector %s is in state %s and cannot be updated. Only ACTIVE connectors can be updated.",
			connector.ID, state[:1]+strings.ToLower(state[1:]))
	}
	if connector.Updating() {
		return connector, fault.Conflict.Errorf("Network connector %s has an update in progress and cannot be updated.", connector.ID)
	}
	current := connector.Latest().ConnectorSettings
	settings = ConnectorSettings{cmp.Or(settings.Configuration, current.Configuration), cmp.Or(settings.OperatorRole, current.OperatorRole)}
	if err := settings.check(); err != nil {
		return connector, err
	}
	if reflect.DeepEqual(settings, current) {
		connector.UnchangedAt = time.Now()
	} else {
		connector.UnchangedAt = time.Time{}
		connector.Versions = append(slices.Clip(connector.Versions), ConnectorVersion{settings, time.Now()})
	}
	return connector, w.putConnector(connector, nil)
}

// DeleteConnector starts removing a connector, even if MicroVMs use it.
func (c *Catalog) DeleteConnector(ctx context.Context, region, identifier string) (Connector, error) {
	return write(ctx, c, func(w *writer) (Connector, error) { return w.deleteConnector(region, identifier) })
}

func (w *writer) deleteConnector(region, identifier string) (Connector, error) {
	connector, err := w.c.findConnector(region, identifier)
	switch {
	case err != nil || connector.State() == Deleting:
		return connector, err
	case connector.State() == Pending:
		return connector, fault.Conflict.Errorf("Network connector is in PENDING state and cannot be deleted")
	case connector.Updating():
		return connector, fault.Conflict.Errorf("Network connector has an update in progress and cannot be deleted")
	}
	connector.DeletedAt = time.Now()
	return connector, w.putConnector(connector, func() { w.c.backgroundLocked(func() { w.c.forgetConnector(connector.ARN) }) })
}

// forgetConnector removes the record of a deleted connector once it is no longer shown. If that fails, the next Open does.
func (c *Catalog) forgetConnector(connectorARN string) {
	if bounded.Sleep(c.ctx, minPassingTime) {
		_ = c.change(c.ctx, func(w *writer) error {
			c.mu.Lock()
			_, exists := c.connectors[connectorARN]
			c.mu.Unlock()
			if !exists { // another process has removed it
				return nil
			}
			return remove(w, ConnectorKind, c.connectorTable, c.connectors, connectorARN)
		})
	}
}
