"""Works out the spec of a model. Nothing outside this package reads an argument's name.

Start at ``binding.py``. ``proposing.py`` takes specs from ``by_name/``, ``by_data.py`` or
``example/``, and ``attempts.py`` finds the first under which the model runs. ``completing.py``
then adds the model's limits and its outputs, and ``one_model.py`` measures the model.
"""
