"""Works out how to call a model, and gives the Subject that laws are checked on."""

from gnncheck.binding.probing import bind

__all__ = ["bind"]
