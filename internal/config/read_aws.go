package config

import (
	"path"
	"regexp"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/sandpit/sandpit/internal/config/jsontree"
)

// maxVPCItems is a network connector's limit on subnets, and on security groups.
const maxVPCItems = 16

var (
	// An ARN may also be a dynamic reference, which CloudFormation fills in.
	roleARN = regexp.MustCompile(`^arn:aws[a-z-]*:iam::\d{12}:role/\S+$|\{\{resolve:`)
	anyARN  = regexp.MustCompile(`^arn:\S+$|\{\{resolve:`)
	ec2ARN  = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^arn:aws[a-z-]*:ec2:[a-z0-9-]+:\d{12}:([a-z-]+/[a-z]+-[0-9a-zA-Z]+)$`)
	})
	// The length is checked separately, because a counted repeat of these classes is slow to compile at every start.
	tagText = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\p{L}\p{Z}\p{N}_.:/=+@-]*$`) })
)

func readVPC(s setting) *VPC {
	if !s.given() {
		return nil
	}
	s.allow("subnetIds", "securityGroupIds", "protocol")
	if s.value.kind != mappingKind {
		return nil
	}
	vpc := &VPC{
		SubnetIDs:        readIDs(s.get("subnetIds").strict(), "subnet"),
		SecurityGroupIDs: readIDs(s.get("securityGroupIds").strict(), "security group"),
		DualStack:        s.get("protocol").oneOf("ipv4", "dualstack") == "dualstack",
	}
	vpc.SharedARNs = append(takeARNs(s.get("subnetIds").strict(), vpc.SubnetIDs.Items, "subnet/subnet-"),
		takeARNs(s.get("securityGroupIds").strict(), vpc.SecurityGroupIDs.Items, "security-group/sg-")...)
	return vpc
}

// takeARNs returns the items that are ARNs, and leaves their ids in their places. Each one's resource must start with kind.
func takeARNs(s setting, items []Value, kind string) (arns []string) {
	for i, item := range items {
		if !strings.HasPrefix(item.Text, "arn:") {
			continue
		}
		if match := ec2ARN().FindStringSubmatch(item.Text); match != nil && strings.HasPrefix(match[1], kind) {
			arns, items[i].Text = append(arns, item.Text), path.Base(match[1])
		} else {
			s.refuse("expected an id, or an ARN such as arn:aws:ec2:us-east-1:111122223333:%s0abc, found %q", kind, truncate(item.Text))
		}
	}
	return arns
}

func readIDs(s setting, what string) ValueList {
	switch count := len(s.value.items); {
	case s.absent():
		s.refuse(`missing; list at least one %s, or remove "vpc"`, what)
	case s.value.kind == listKind && count == 0, s.value.isScalar() && s.value.text == "":
		s.refuse(`empty; list at least one %s, or remove "vpc"`, what)
	case count > maxVPCItems:
		s.refuse("lists %d %ss, and the limit is %d; remove some", count, what, maxVPCItems)
	}
	return s.valueList()
}

func readIAM(s setting) IAM {
	s.allow("buildRole", "executionRole", "operatorRole")
	return IAM{
		BuildRole:     readRole(s.get("buildRole")),
		ExecutionRole: readRole(s.get("executionRole")),
		OperatorRole:  readRole(s.get("operatorRole")),
	}
}

func readRole(s setting) Role {
	if !s.isPlainMapping() {
		return Role{Existing: readARN(s, roleARN, `a role's ARN, such as arn:aws:iam::111122223333:role/name, or a mapping with "statements"`)}
	}
	return readRoleAdditions(s.allow("statements", "managedPolicies", "permissionsBoundary"))
}

func readRoleAdditions(s setting) Role {
	role := Role{
		ManagedPolicies:     s.get("managedPolicies").valueList(),
		PermissionsBoundary: readARN(s.get("permissionsBoundary"), anyARN, "a policy's ARN"),
	}
	for _, statement := range readStatements(s.get("statements")) {
		role.Statements = append(role.Statements, jsontree.JSON(statement))
	}
	return role
}

func readStatements(s setting) []jsontree.Value {
	var statements []jsontree.Value
	for _, statement := range s.list() {
		if statement.value.kind == mappingKind {
			statements = append(statements, statement.tree())
		} else {
			statement.expected(`a policy statement with "Effect", "Action" and "Resource"`)
		}
	}
	return statements
}

// readARN returns an intrinsic or text that matches pattern, or else nil.
func readARN(s setting, pattern *regexp.Regexp, description string) *Value {
	if s.value.intrinsicName() == "" && s.matching(pattern, description) == "" {
		return nil
	}
	return s.textOrIntrinsic()
}

func checkTag(tag Pair) string {
	const characters = "letters, digits, spaces and _ . : / = + - @"
	switch {
	case tag.Key == "" || !isTagText(tag.Key, 128):
		return "a tag's key must be 1 to 128 " + characters
	case !isTagText(tag.Value.Text, 256) && !strings.Contains(tag.Value.Text, "{{resolve:"):
		return "expected at most 256 " + characters + ", found " + literalNode(tag.Value.Text).String()
	}
	return ""
}

func isTagText(text string, longest int) bool {
	return utf8.RuneCountInString(text) <= longest && tagText().MatchString(text)
}
