package object

import corev1 "k8s.io/api/core/v1"

// Requirements are what one pod needs of a node, in Karmada's shape.
type Requirements struct {
	NodeClaim         *NodeClaim          `json:"nodeClaim,omitempty"`
	ResourceRequest   corev1.ResourceList `json:"resourceRequest,omitempty"`
	Namespace         string              `json:"namespace,omitempty"`
	PriorityClassName string              `json:"priorityClassName,omitempty"`
}

// A NodeClaim says which nodes a pod may run on.
type NodeClaim struct {
	HardNodeAffinity *corev1.NodeSelector `json:"hardNodeAffinity,omitempty"`
	NodeSelector     map[string]string    `json:"nodeSelector,omitempty"`
	Tolerations      []corev1.Toleration  `json:"tolerations,omitempty"`
}

// PodRequirements adds up a pod spec as Karmada does, and is nil if it asks for nothing.
func PodRequirements(spec corev1.PodSpec) *Requirements {
	total := corev1.ResourceList{}
	add := func(list corev1.ResourceList) {
		for name, amount := range list {
			sum := total[name]
			sum.Add(amount)
			total[name] = sum
		}
	}
	for _, container := range spec.Containers {
		add(requests(container))
	}
	for _, container := range spec.InitContainers {
		for name, amount := range requests(container) {
			if amount.Cmp(total[name]) > 0 {
				total[name] = amount
			}
		}
	}
	add(spec.Overhead)

	var r Requirements
	for name, amount := range total {
		if amount.Sign() <= 0 {
			delete(total, name)
		}
	}
	if len(total) > 0 {
		r.ResourceRequest = total
	}
	claim := NodeClaim{NodeSelector: spec.NodeSelector, Tolerations: spec.Tolerations}
	if spec.Affinity != nil && spec.Affinity.NodeAffinity != nil {
		claim.HardNodeAffinity = spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	if claim.HardNodeAffinity != nil || len(claim.NodeSelector)+len(claim.Tolerations) > 0 {
		r.NodeClaim = &claim
	} else if len(total) == 0 {
		return nil
	}
	return &r
}

// requests lets a limit stand in for a missing request, as the API server does.
func requests(container corev1.Container) corev1.ResourceList {
	list := corev1.ResourceList{}
	for _, source := range []corev1.ResourceList{container.Resources.Limits, container.Resources.Requests} {
		for name, amount := range source {
			list[name] = amount.DeepCopy()
		}
	}
	return list
}
