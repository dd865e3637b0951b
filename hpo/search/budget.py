class Budget:
    def __init__(self,*a): raise __import__("fl_core").InputError("use --sampler grid")
