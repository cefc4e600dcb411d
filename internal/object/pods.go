package object

import (
	"cmp"
	"slices"
)

// PodSpecPath returns where a built-in kind keeps its pod spec, or nil.
func PodSpecPath(id ID) []string {
	switch id.Type() {
	case "Pod":
		return []string{"spec"}
	case "PodTemplate":
		return []string{"template", "spec"}
	case "CronJob.batch":
		return []string{"spec", "jobTemplate", "spec", "template", "spec"}
	case "Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicaSet.apps", "Job.batch", "ReplicationController":
		return []string{"spec", "template", "spec"}
	}
	return nil
}

// PodSpec returns the pod spec of a built-in kind, uncopied, or nil.
func PodSpec(fields Fields) Fields {
	path := PodSpecPath(IDOf(fields))
	if path == nil {
		return nil
	}
	return Map(fields, path...)
}

// Containers returns every container of a pod spec, uncopied.
func Containers(podSpec Fields) []Fields {
	return slices.Concat(Maps(podSpec, "initContainers"), Maps(podSpec, "containers"), Maps(podSpec, "ephemeralContainers"))
}

// PodReferences lists the ConfigMaps, Secrets, ServiceAccount and claims that
// a pod in namespace needs, sorted and each once.
func PodReferences(podSpec Fields, namespace string) []ID {
	var ids []ID
	add := func(kind string, from Fields, path ...string) {
		if name := String(from, path...); name != "" {
			ids = append(ids, ID{Kind: kind, Namespace: namespace, Name: name})
		}
	}
	if account := cmp.Or(String(podSpec, "serviceAccountName"), String(podSpec, "serviceAccount")); account != "" && account != "default" {
		ids = append(ids, ID{Kind: "ServiceAccount", Namespace: namespace, Name: account})
	}
	for _, secret := range Maps(podSpec, "imagePullSecrets") {
		add("Secret", secret, "name")
	}
	for _, container := range Containers(podSpec) {
		for _, source := range Maps(container, "envFrom") {
			add("ConfigMap", source, "configMapRef", "name")
			add("Secret", source, "secretRef", "name")
		}
		for _, variable := range Maps(container, "env") {
			add("ConfigMap", variable, "valueFrom", "configMapKeyRef", "name")
			add("Secret", variable, "valueFrom", "secretKeyRef", "name")
		}
	}
	for _, volume := range Maps(podSpec, "volumes") {
		add("ConfigMap", volume, "configMap", "name")
		add("PersistentVolumeClaim", volume, "persistentVolumeClaim", "claimName")
		for _, source := range Maps(volume, "projected", "sources") {
			add("ConfigMap", source, "configMap", "name")
			add("Secret", source, "secret", "name")
		}
		// Every volume plugin names its credentials in one of these ways.
		for plugin := range volume {
			add("Secret", volume, plugin, "secretName")
			add("Secret", volume, plugin, "secretRef", "name")
			add("Secret", volume, plugin, "nodePublishSecretRef", "name")
		}
	}
	slices.SortFunc(ids, ID.Compare)
	return slices.Compact(ids)
}

// MergeHostAliases leaves one entry per IP, in first-seen order: the IP is the
// list's merge key, and the server refuses to apply a list that repeats it.
func MergeHostAliases(aliases []Fields) []any {
	var merged []any
	byIP := map[string]Fields{}
	for _, alias := range aliases {
		first, seen := byIP[String(alias, "ip")]
		if !seen {
			byIP[String(alias, "ip")] = alias
			merged = append(merged, alias)
			continue
		}
		names, _ := first["hostnames"].([]any)
		more, _ := alias["hostnames"].([]any)
		for _, name := range more {
			if text, isText := name.(string); !isText || !slices.Contains(names, any(text)) {
				names = append(names, name)
			}
		}
		first["hostnames"] = names
	}
	return merged
}
