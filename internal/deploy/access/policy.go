package access

import "slices"

// Policy is a policy document of IAM.
type Policy struct {
	Version   string
	Statement []Statement
}

// Statement allows actions on one resource.
type Statement struct {
	Effect    string
	Action    []string
	Resource  string
	Condition AliasCondition `json:",omitzero"`
}

// AliasCondition limits a statement to the KMS key that has an alias.
type AliasCondition struct {
	Equals struct {
		Alias string `json:"kms:ResourceAliases"`
	} `json:"ForAnyValue:StringEquals"`
}

// PolicyFor returns a policy that allows exactly what the gaps lack.
func PolicyFor(gaps []Gap) *Policy {
	if len(gaps) == 0 {
		return nil
	}
	policy := &Policy{Version: "2012-10-17"}
	for _, gap := range gaps {
		i := slices.IndexFunc(policy.Statement, func(s Statement) bool { return s.Resource == gap.Resource })
		if i < 0 {
			i, policy.Statement = len(policy.Statement), append(policy.Statement, Statement{Effect: "Allow", Resource: gap.Resource})
			policy.Statement[i].Condition.Equals.Alias = gap.KeyAlias
		}
		if statement := &policy.Statement[i]; !slices.Contains(statement.Action, gap.Action) {
			statement.Action = append(statement.Action, gap.Action)
		}
	}
	return policy
}
