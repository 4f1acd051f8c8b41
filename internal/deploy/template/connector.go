package template

import "github.com/sandpit/sandpit/internal/config"

type connectorProperties struct {
	Name          string
	Configuration connectorConfiguration
	OperatorRole  expression
	Tags          []pair `json:",omitempty"`
}

type connectorConfiguration struct {
	VpcEgressConfiguration vpcEgress
}

type vpcEgress struct {
	SubnetIDs                      expression `json:"SubnetIds"`
	SecurityGroupIDs               expression `json:"SecurityGroupIds"`
	NetworkProtocol                string
	AssociatedComputeResourceTypes []string
}

// addConnector adds the connector to a sandbox's VPC. It is passed at launch, and is not a property of the image.
func (s *stack) addConnector(sandbox *config.Sandbox) {
	egress := vpcEgress{
		SubnetIDs:                      listOf(sandbox.VPC.SubnetIDs),
		SecurityGroupIDs:               listOf(sandbox.VPC.SecurityGroupIDs),
		NetworkProtocol:                "IPv4",
		AssociatedComputeResourceTypes: []string{"MicroVm"},
	}
	if sandbox.VPC.DualStack {
		egress.NetworkProtocol = "DualStack"
	}
	id := fitName(sandbox.LogicalID, "Connector")
	s.addResource(id, resource{Type: TypeConnector, Properties: connectorProperties{
		Name:          sandbox.ImageName,
		Configuration: connectorConfiguration{egress},
		OperatorRole:  s.addOperatorRole(sandbox),
		Tags:          pairsOf(sandbox.Tags),
	}})
	s.addOutput(ConnectorOutput(sandbox), "The egress connector of the sandbox "+sandbox.ImageName, ref{id})
}
