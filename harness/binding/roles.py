"""What an argument's name suggests that it holds. Probing has the last word."""

_NAMES = {
    "node": "x h feat feats feature features node_feat node_feats node_features node_attr nodes "
    "input inputs",
    "node_category": "z atomic_numbers node_type node_types type_vec",
    "positions": "pos position positions coord coords coors coordinates xyz",
    "edge_index": "edge_index edges edge_idx edge_list pos_edge_index adj_t",
    "queries": "edge_label_index neg_edge_index pairs query queries",
    "edge": "edge_attr edge_feat edge_feats edge_features edge_attrs e",
    "edge_weight": "edge_weight edge_weights",
    "edge_category": "edge_type edge_types etype",
    "batch": "batch index batch_index batch_idx batch_vec graph_index graph_ids node_batch",
    "adjacency": "adj a adjacency adj_mat adj_matrix adjacency_matrix support s",
    "mask": "mask node_mask",
    "data": "data batched_data batch_data graph graphs g",
    "num_nodes": "num_nodes n n_nodes",
    "num_graphs": "num_graphs batch_size dim_size n_graphs",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}


def role_of(name: str) -> str | None:
    return _ROLES.get(name.lower())
