package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/paging"
)

// Unlike the rest of the API, connectors have capitals, text for times, and no nulls.

const defaultConnectorPageSize = 50

type connectorSettings struct {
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

// connectorInput has the members of every call about connectors.
type connectorInput struct {
	connectorSettings
	Identifier  string            `json:"Identifier"`
	Name        string            `json:"Name"`
	ClientToken string            `json:"ClientToken"`
	Tags        map[string]string `json:"Tags"`
	State       catalog.State     `json:"State"`
	Marker      string            `json:"Marker"`
	MaxItems    int               `json:"MaxItems"`
}

type connectorSummary struct {
	ARN          string        `json:"Arn"`
	Name         string        `json:"Name"`
	ID           string        `json:"Id"`
	State        catalog.State `json:"State"`
	Type         string        `json:"Type,omitempty"`
	LastModified string        `json:"LastModified,omitempty"`
	Version      int           `json:"Version,omitempty"`
	VersionARN   string        `json:"VersionArn,omitempty"`
}

type connectorOutput struct {
	connectorSummary
	connectorSettings
	StateReason        string `json:"StateReason,omitempty"`
	UpdateStatus       string `json:"LastUpdateStatus,omitempty"`
	UpdateStatusReason string `json:"LastUpdateStatusReason,omitempty"`
	LatestVersion      int    `json:"LatestVersion,omitempty"`
	LatestVersionARN   string `json:"LatestVersionArn,omitempty"`
}

type connectorPage struct {
	Connectors []connectorSummary `json:"NetworkConnectors,omitzero"`
	Versions   []connectorSummary `json:"NetworkConnectorVersions,omitzero"`
	NextMarker nullable           `json:"NextMarker,omitempty"`
}

func isoTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

func versionARN(connector catalog.Connector, number int) string {
	return fmt.Sprint(connector.ARN, ":", number)
}

// baseOf has the members that every reply about one connector has.
func baseOf(connector catalog.Connector) connectorOutput {
	return connectorOutput{
		connectorSummary:  connectorSummary{ARN: connector.ARN, Name: connector.Name, ID: connector.ID, State: connector.State()},
		connectorSettings: connectorSettings(connector.Latest().ConnectorSettings),
	}
}

// changedOf adds how the last change has fared.
func changedOf(connector catalog.Connector) connectorOutput {
	output := baseOf(connector)
	output.LastModified = isoTime(connector.LastModified())
	switch {
	case !connector.UnchangedAt.IsZero():
		output.UpdateStatus, output.UpdateStatusReason = "Successful", "No configuration changes detected"
	case connector.Updating():
		output.UpdateStatus = "InProgress"
	case len(connector.Versions) > 1:
		output.UpdateStatus = "Successful"
	}
	return output
}

func (s *server) createConnector(c call, in connectorInput) (json.RawMessage, error) {
	c.Resource = in.Name
	if in.ClientToken == "" {
		return nil, fault.Invalid.Errorf("ClientToken is a required field")
	}
	return s.Control.Once(c.Call, control.ByClientToken(in.ClientToken, in), func() (any, error) {
		connector, err := s.Catalog.CreateConnector(c.request.Context(), c.Region, in.Name, catalog.ConnectorSettings(in.connectorSettings), in.Tags)
		if err != nil {
			return connectorOutput{}, err
		}
		return baseOf(connector), nil
	})
}

func (s *server) updateConnector(c call, in connectorInput) (json.RawMessage, error) {
	return s.Control.Once(c.Call, control.ByClientToken(in.ClientToken, in), func() (any, error) {
		connector, err := s.Catalog.UpdateConnector(c.request.Context(), c.Region, in.Identifier, catalog.ConnectorSettings(in.connectorSettings))
		if err != nil {
			return connectorOutput{}, err
		}
		return changedOf(connector), nil
	})
}

func (s *server) deleteConnector(c call, in connectorInput) (connectorOutput, error) {
	connector, err := s.Catalog.DeleteConnector(c.request.Context(), c.Region, in.Identifier)
	if err != nil {
		return connectorOutput{}, err
	}
	return baseOf(connector), nil
}

func (s *server) getConnector(c call, in connectorInput) (connectorOutput, error) {
	asked, err := s.Catalog.Connector(c.Region, in.Identifier)
	if err != nil {
		return connectorOutput{}, err
	}
	latest, err := s.Catalog.Connector(c.Region, asked.ID)
	if err != nil {
		return connectorOutput{}, err
	}
	output := changedOf(asked)
	output.Version, output.LatestVersion = len(asked.Versions), len(latest.Versions)
	output.VersionARN, output.LatestVersionARN = versionARN(asked, output.Version), versionARN(asked, output.LatestVersion)
	if output.State == catalog.Active {
		output.StateReason = "Initial creation"
	}
	return output, nil
}

func (in connectorInput) page() pageInput {
	return pageInput{cmp.Or(in.MaxItems, defaultConnectorPageSize), in.Marker}
}

func (in connectorInput) excludes(connector catalog.Connector) bool {
	return in.State != "" && connector.State() != in.State
}

func (s *server) listConnectors(c call, in connectorInput) (connectorPage, error) {
	found, err := paginate(in.page(), slices.DeleteFunc(s.Catalog.Connectors(c.Region), in.excludes),
		func(connector catalog.Connector) string {
			return paging.Position(connector.Versions[0].CreatedAt, connector.ID)
		},
		func(connector catalog.Connector) connectorSummary {
			summary := changedOf(connector).connectorSummary
			summary.Type = "VPC_EGRESS"
			return summary
		})
	return connectorPage{Connectors: found.Items, NextMarker: found.NextToken}, err
}

func (s *server) listConnectorVersions(c call, in connectorInput) (connectorPage, error) {
	connector, err := s.Catalog.Connector(c.Region, in.Identifier)
	if err != nil {
		return connectorPage{}, err
	}
	var numbers []int
	for i := 0; i < len(connector.Versions) && !in.excludes(connector); i++ {
		numbers = append(numbers, i+1)
	}
	found, err := paginate(in.page(), numbers,
		func(number int) string { return fmt.Sprintf("%020d", number) },
		func(number int) connectorSummary {
			summary := baseOf(connector).connectorSummary
			summary.Version, summary.VersionARN = number, versionARN(connector, number)
			summary.LastModified = isoTime(connector.Versions[number-1].CreatedAt)
			return summary
		})
	return connectorPage{Versions: found.Items, NextMarker: found.NextToken}, err
}
